# Nearest neighbours
_target_: sklearn.neighbors.KNeighborsClassifier
