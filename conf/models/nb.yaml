# Gaussian naive Bayes
_target_: sklearn.naive_bayes.GaussianNB
# A one-hot column is often constant within a class. With next to no floor under its variance,
# that one column would overrule all others.
var_smoothing: 0.01
