# Random forest
_target_: sklearn.ensemble.RandomForestClassifier
