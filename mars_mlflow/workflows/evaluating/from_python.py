"""The public `evaluate` function: run inference on a labelled table and compare the models."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.python_input.array_likes import to_frame
from mars_mlflow.errors import MarsError
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.option_fields import accept_keywords
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.evaluating.step import Evaluation, run_models
from mars_mlflow.workflows.publishing import publish_comparison


@accept_keywords(Evaluation)
def evaluate(request: Evaluation) -> Comparison:
    """Run models on a labelled table, and compare them. Loading a model runs its code.

    `target` may also be the labels themselves, shape (rows,) or (rows, labels).

    Args:
        models: Name to model, or a list of models. Each is an MLflow model URI, a model
            directory or a fitted estimator. One that fails is in the result's `left_out`.
        data: A path or a DataFrame, with the features and the true labels.
        experiment: Where to log. By default `from_experiment`, or MLflow's current experiment.
        log: With False, nothing is written or reused, and no browser starts.

    Returns:
        The comparison of the models that produced predictions.

    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> table = pd.DataFrame({"size": [1, 2, 8, 9], "y": [0, 0, 1, 1]})
    >>> models = {"tree": DecisionTreeClassifier(), "never": DummyClassifier()}
    >>> fitted = {name: model.fit(table[["size"]], table.y) for name, model in models.items()}
    >>> evaluate(fitted, table, target="y", log=False).summary["shinethrough_count"].to_dict()
    {'tree': 2, 'never': 0}
    """
    models, data, target = request.models, request.data, request.target
    if not isinstance(data, str | Path):
        data, target = _add_target_columns(to_frame(data, "data"), target)
    elif isinstance(target, list | tuple):
        target = ",".join(map(str, target))
    if isinstance(models, Mapping):
        named_models: list[tuple[str | None, Any]] = [(str(name), x) for name, x in models.items()]
    else:
        models = [models] if isinstance(models, str | Path) else models
        named_models = [(None, model) for model in models or ()]
    request = replace(request, models=named_models, data=data, target=target)
    has_stored_model = any(isinstance(model, str | Path) for _, model in named_models)
    needs_workers = request.from_experiment or has_stored_model
    pool = InferencePool(request.env_manager, request.timeout) if needs_workers else nullcontext()
    renderer = open_renderer(early=False) if request.log else nullcontext()
    with pool as workers, renderer, translate_store_errors():
        evaluated = run_models(Store(), request, workers)
        cohort = evaluated.build_cohort(request)
        if evaluated.destination:
            publish_comparison(evaluated.destination, cohort, source=request.source)
    return cohort.comparison


def _add_target_columns(frame: pd.DataFrame, target: Any) -> tuple[pd.DataFrame, str | None]:
    """Add an array-like `target` to `frame`. Return the frame and the target column names."""
    target = target.toarray() if hasattr(target, "toarray") else target
    if not pd.api.types.is_list_like(target):
        return frame, target
    if isinstance(target, list | tuple) and all(isinstance(x, str) and x in frame for x in target):
        return frame, ",".join(target)
    is_indexed = isinstance(target, pd.Series | pd.DataFrame)
    if len(target) != len(frame) or (is_indexed and not target.index.equals(frame.index)):
        raise MarsError(
            f"target ({len(target):,} rows) must have the same length and index as data "
            f"({len(frame):,} rows)."
        )
    if len(getattr(target, "shape", ())) == 2 and target.shape[1] > 1:
        columns = pd.DataFrame(target, frame.index).rename(columns=str)
        return frame.assign(**dict(columns.items())), ",".join(columns)
    name = str(getattr(target, "name", None) or "target")
    return frame.assign(**{name: target}), name
