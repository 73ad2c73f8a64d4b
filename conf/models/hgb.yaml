# Gradient-boosted trees
_target_: sklearn.ensemble.HistGradientBoostingClassifier
