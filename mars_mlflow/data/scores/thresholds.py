"""The `threshold` option: one number for all classifiers, or a mapping by classifier name."""

from collections.abc import Collection, Mapping
from numbers import Real

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError, Placeholder

type Thresholds = float | Mapping[str, float] | None


def get_threshold(thresholds: Thresholds, name: str) -> float | None:
    """Return the threshold of the classifier `name`, or None for the default."""
    value = thresholds.get(name) if isinstance(thresholds, Mapping) else thresholds
    if value is not None and not isinstance(value, Real):
        raise MarsError(
            f"threshold must be a number, or a dict of numbers by classifier; got {value!r}."
        )
    return value


def validate_threshold_names(thresholds: Thresholds, names: Collection[str]) -> None:
    """Raise `MarsError` for a key that is not in `names`, the classifiers that take a threshold."""
    if isinstance(thresholds, Mapping) and (unused := [x for x in thresholds if x not in names]):
        raise MarsError(
            f"threshold names {quote_names(map(str, unused))}, but applies only to classifiers "
            f"with scores and no predicted labels: {quote_names(names) or 'none'}. "
            "Correct or remove that key."
        )


class SharedThreshold:
    """Ensures that a single `threshold` applies to the same class for every classifier."""

    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._classes: dict[str, str] = {}

    def register_class(self, name: str, label: str) -> None:
        """Record that classifier `name` is thresholded on class `label`. Raise on a mismatch."""
        if isinstance(self._thresholds, Mapping):
            return
        self._classes[name] = label
        first_name, first_label = next(iter(self._classes.items()))
        if label != first_label:
            raise MarsError(
                f'threshold={self._thresholds} would apply to the score of class "{first_label}" '
                f'for "{first_name}", but of class "{label}" for "{name}". Give every classifier '
                "scores for the same class; or to set each one's threshold on those classes, ",
                Fix(threshold=dict.fromkeys(self._classes, Placeholder("T"))),
                ".",
            )
