"""A Keras network as a scikit-learn classifier with probabilities."""

import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

_POSITIVE_INTEGER_PARAMS = ("epochs", "batch_size", "filters", "kernel_size", "dense_units")


class KerasClassifier(ClassifierMixin, BaseEstimator):
    """Train the network that `build(n_features, n_classes)` returns.

    It may end in one unit per class or, for two classes, in a single one, and give probabilities
    or logits. Unless `build` compiles it, it is trained with Adam on cross-entropy.
    """

    def __init__(
        self,
        build: Callable[[int, int], Any],
        epochs: int = 30,
        batch_size: int = 32,
        random_state: int | None = None,
    ) -> None:
        self.build = build
        self.epochs = epochs
        self.batch_size = batch_size
        self.random_state = random_state

    def validate_params(self) -> None:
        for name, value in self.get_params(deep=False).items():
            if name == "dropout" and not (isinstance(value, int | float) and 0 <= value < 1):
                raise ValueError(f"The 'dropout' parameter must be in [0, 1); got {value!r}.")
            if name in _POSITIVE_INTEGER_PARAMS and not (isinstance(value, int) and value > 0):
                raise ValueError(f"The '{name}' parameter must be an integer >= 1; got {value!r}.")

    def fit(self, X: Any, y: NDArray[Any], sample_weight: Any = None) -> Self:
        keras = _import_keras()
        if self.random_state is not None:
            keras.utils.set_random_seed(self.random_state)
        X = np.asarray(X, dtype="float32")
        self.classes_, codes = np.unique(y, return_inverse=True)
        network = self.build(X.shape[1], len(self.classes_))
        unit_count = network(X[:1]).shape[-1]
        class_count = len(self.classes_)
        if unit_count != class_count and (unit_count, class_count) != (1, 2):
            raise ValueError(f"The network has {unit_count} outputs for {class_count} classes.")
        self.logits_ = _has_logit_output(network)
        if not network.compiled:
            name = "BinaryCrossentropy" if unit_count == 1 else "SparseCategoricalCrossentropy"
            network.compile("adam", getattr(keras.losses, name)(from_logits=self.logits_))
        loss_name = str(getattr(network.loss, "name", network.loss)).lower()
        targets = codes if unit_count == 1 or "sparse" in loss_name else np.eye(unit_count)[codes]
        network.fit(
            X, targets, self.batch_size, self.epochs, verbose=0, sample_weight=sample_weight
        )
        self.network_ = network
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        raw = self.network_.predict(np.asarray(X, dtype="float32"), batch_size=4096, verbose=0)
        output = np.asarray(raw, dtype="float64")
        if output.shape[1] > 1:
            return softmax(output, axis=1) if self.logits_ else output
        positive = expit(output) if self.logits_ else output
        return np.hstack([1 - positive, positive])

    def predict(self, X: Any) -> NDArray[Any]:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def __getstate__(self) -> dict[str, Any]:
        # As bytes, so that unpickling can choose the backend before Keras is imported.
        state = dict(self.__dict__)
        if "network_" in state:
            state["network_"] = pickle.dumps(state["network_"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "network_" in state:
            _import_keras()
            self.network_ = pickle.loads(state["network_"])


def to_classifier(model: Any) -> Any:
    """Wrap a Keras model in a `KerasClassifier`; return any other `model` unchanged."""
    keras = sys.modules.get("keras")
    if keras is None or not isinstance(model, keras.Model):
        return model
    return KerasClassifier(partial(_build_from_config, keras.saving.serialize_keras_object(model)))


def _has_logit_output(layer: Any) -> bool:
    while getattr(layer, "layers", None):
        layer = layer.layers[-1]
    activation = getattr(layer, "activation", layer)
    name = getattr(activation, "__name__", type(activation).__name__)
    return name.lower() not in ("softmax", "sigmoid")


def _build_from_config(config: dict[str, Any], n_features: int, n_classes: int) -> Any:
    return _import_keras().saving.deserialize_keras_object(config)


def _import_keras() -> Any:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    return keras
