"""The documented import path of the convolutional classifier."""

from mars_mlflow.runtime.classifier.cnn import ConvClassifier

__all__ = ["ConvClassifier"]
