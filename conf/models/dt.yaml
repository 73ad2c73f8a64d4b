# Decision tree
_target_: sklearn.tree.DecisionTreeClassifier
