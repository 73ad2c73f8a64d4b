# Linear support vector machine
_target_: sklearn.svm.LinearSVC
