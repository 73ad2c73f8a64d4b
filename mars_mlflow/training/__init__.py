"""Split a data set, fit classifiers, and predict the test rows."""
