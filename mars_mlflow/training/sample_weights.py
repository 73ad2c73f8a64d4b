"""Route sample weights to an estimator's `fit`."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from mars_mlflow.data.labels import quote_names
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.problem import Problem

_SAMPLE_WEIGHT = "sample_weight"
_SEARCH_SUFFIX = "SearchCV"


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword under which `estimator.fit` takes sample weights, or None.

    >>> from sklearn.naive_bayes import GaussianNB
    >>> find_weight_parameter(Pipeline([("nb", GaussianNB())]))
    'nb__sample_weight'
    """
    if isinstance(estimator, Pipeline):
        step_name, step = estimator.steps[-1]
        parameter = find_weight_parameter(step)
        return parameter and f"{step_name}__{parameter}"
    estimator_type = type(estimator)
    if estimator_type.__module__.startswith("sklearn."):
        # These meta-estimators forward keywords that their signatures do not list.
        if estimator_type.__name__.endswith(_SEARCH_SUFFIX):
            return find_weight_parameter(estimator.estimator)
        if estimator_type.__name__ in ("VotingClassifier", "StackingClassifier"):
            members = [x for _, x in estimator.estimators if x != "drop"]
            is_supported = all(find_weight_parameter(x) == _SAMPLE_WEIGHT for x in members)
            return _SAMPLE_WEIGHT if is_supported else None
    return _SAMPLE_WEIGHT if has_fit_parameter(estimator, _SAMPLE_WEIGHT) else None


def describe_ignored_weights(problem: Problem, classifier: Classifier) -> list[str]:
    """Return a note if the training rows have weights that `classifier` cannot take."""
    if not problem.dataset.weights or find_weight_parameter(classifier.estimator):
        return []
    names = quote_names(str(x.name) for x in problem.dataset.weights.values())
    return [f'"{classifier.name}" takes no sample_weight, so its fit ignores {names}.']
