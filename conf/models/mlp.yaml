# Multi-layer perceptron
_target_: sklearn.neural_network.MLPClassifier
max_iter: 500
