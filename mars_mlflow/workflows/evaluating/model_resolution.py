"""Resolve the requested models to exact versions with unique names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from mars_mlflow.data.alignment import check_classifier_count
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.errors import MarsError
from mars_mlflow.inference.sources import (
    ModelSource,
    derive_model_name,
    disambiguate_names,
    find_run_models,
    is_store_uri,
    resolve_location,
    resolve_store_uri,
)
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import search_classifiers
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.evaluating.evaluated_runs import InMemoryModel, open_pending_run


def resolve_models(
    store: Store,
    named_models: Sequence[tuple[str | None, Any]],
    experiment: str | None,
    filter: str | None,
) -> tuple[list[ModelSource | InMemoryModel], list[LeftOut]]:
    """Return the distinct models and the skipped ones. Duplicates would have zero ShineThrough."""
    if filter and not experiment:
        raise MarsError(
            f"filter={filter!r} requires from_experiment (--from), whose runs it selects."
        )
    models: list[ModelSource | InMemoryModel] = []
    for name, model in named_models:
        if isinstance(model, str | Path):
            source = _resolve_source(store, str(model))
            models.append(replace(source, name=name or source.name))
        elif hasattr(model, "predict"):
            models.append(InMemoryModel(name or type(model).__name__, model))
        else:
            raise MarsError(
                f"models contains a {type(model).__name__}, which has no predict method. Give a "
                "model URI or a fitted estimator; for predictions, use mars.compare."
            )
    left_out: list[LeftOut] = []
    if experiment:
        experiment_models, left_out = _find_experiment_models(store, experiment, filter, models)
        models += [replace(source, is_from_experiment=True) for source in experiment_models]
    if not models:
        raise MarsError("There are no models. Name some, or an experiment that has logged some.")
    check_classifier_count(len(models))

    unique_models: dict[object, ModelSource | InMemoryModel] = {}
    for model in models:
        identity = model.uri if isinstance(model, ModelSource) else id(model)
        original = unique_models.setdefault(identity, model)
        if original is not model and isinstance(model, ModelSource):
            is_repeat = original.name == model.name
            detail = "and is given twice" if is_repeat else f'like "{original.name}"'
            left_out.append(LeftOut(model.name, f"it is {model.uri}, {detail}"))
    models = list(unique_models.values())
    sources = iter(disambiguate_names([x for x in models if isinstance(x, ModelSource)]))
    models = [next(sources) if isinstance(x, ModelSource) else x for x in models]
    names = pd.Index([model.name for model in models])
    if names.has_duplicates:
        duplicate_names = quote_names(names[names.duplicated()].unique())
        raise MarsError(
            f"Several models are named {duplicate_names}. Give each its own name, in a dict."
        )
    return models, left_out


@contextmanager
def supersede_on_failure(
    store: Store, experiment: str | None, named_models: Sequence[tuple[str | None, Any]]
) -> Iterator[None]:
    """If the block fails, log a FAILED run for each of `named_models` that has an earlier run.

    Otherwise `gate`, `compare` and `combine` would take that run for the requested model.
    """
    try:
        yield
    except MarsError, KeyboardInterrupt:
        with suppress(MarsError, MlflowException):  # No store, no experiment or no write access.
            experiment_id = store.get_experiment(experiment, create=False).experiment_id
            runs = search_classifiers(store, [experiment_id])
            for name, model in named_models:
                requested = _describe_requested_model(store, name, model)
                names = {requested.name, requested.requested_name}
                latest = next((x for x in runs if names & {x.name, x.requested_name}), None)
                if latest and not (requested.identity and latest.model_uri == requested.uri):
                    pending_run = open_pending_run(store, experiment_id, requested)
                    pending_run.fail("the evaluation ended before the model was loaded")
        raise


def _describe_requested_model(store: Store, name: str | None, model: Any) -> ModelSource:
    """Resolve `model` if possible, and otherwise return the name that it would have."""
    if not isinstance(model, str | Path):
        return ModelSource(name or type(model).__name__, "", "")
    try:
        source = _resolve_source(store, str(model))
    except MarsError:
        source = ModelSource(derive_model_name(str(model)), str(model), str(model))
    return replace(source, name=name or source.name)


def _resolve_source(store: Store, uri: str) -> ModelSource:
    if not is_store_uri(uri):
        return resolve_location(uri)
    store.validate_exists()
    return resolve_store_uri(store.client, uri)


def _find_experiment_models(
    store: Store, name: str, filter: str | None, named_models: Sequence[ModelSource | InMemoryModel]
) -> tuple[list[ModelSource], list[LeftOut]]:
    """Find the models of experiment `name`, except plans and those already in `named_models`."""
    experiment_id = store.get_experiment(name, create=False).experiment_id
    runs = list(store.search_runs([experiment_id], filter or ""))
    plans = [run for run in runs if run.data.tags.get(schema.ROLE) == "plan"]
    others = [run for run in runs if run.data.tags.get(schema.ROLE) != "plan"]
    sources = find_run_models(store.client, experiment_id, others, include_orphans=not filter)
    reason = "it is made of other models; to compare it, name its model"
    left_out = [LeftOut(run.info.run_name, reason) for run in plans]
    if not sources:
        filter_clause = " that matches the filter" if filter else ""
        fix = "Loosen it" if filter else "Choose another"
        plan_clause = ", except as a plan" if plans else ""
        raise MarsError(
            f'No run of the experiment "{name}"{filter_clause} has logged a model{plan_clause}. '
            f"{fix}."
        )
    versions = {x.registered_from: x.name for x in named_models if isinstance(x, ModelSource)}
    duplicates = [x for x in sources if x.uri in versions]
    left_out += [LeftOut(x.name, f'it is registered as "{versions[x.uri]}"') for x in duplicates]
    return [x for x in sources if x not in duplicates], left_out
