# One-dimensional convolutional network; needs the extra `cnn`
_target_: mars_mlflow.training.cnn.ConvClassifier
