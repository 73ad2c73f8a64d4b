# Support vector machine with an RBF kernel; slow past some 20,000 rows
_target_: sklearn.svm.SVC
