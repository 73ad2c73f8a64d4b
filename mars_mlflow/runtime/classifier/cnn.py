"""The paper's fifth classifier: a one-dimensional convolutional network over a row's features."""

from typing import Any

from .keras_classifier import KerasClassifier


class ConvClassifier(KerasClassifier):
    """Two convolutions, one dense layer and a softmax."""

    def __init__(
        self,
        filters: int = 32,
        kernel_size: int = 3,
        dense_units: int = 64,
        dropout: float = 0.2,
        epochs: int = 30,
        batch_size: int = 32,
        random_state: int | None = None,
    ) -> None:
        self.filters = filters
        self.kernel_size = kernel_size
        self.dense_units = dense_units
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.random_state = random_state

    def build(self, n_features: int, n_classes: int) -> Any:
        from keras import Input, Sequential, layers

        return Sequential(
            [
                Input((n_features,)),
                layers.Reshape((n_features, 1)),
                layers.Conv1D(self.filters, self.kernel_size, padding="same", activation="relu"),
                layers.Conv1D(self.filters, self.kernel_size, padding="same", activation="relu"),
                layers.Flatten(),
                layers.Dropout(self.dropout),
                layers.Dense(self.dense_units, activation="relu"),
                layers.Dense(n_classes, activation="softmax"),
            ]
        )
