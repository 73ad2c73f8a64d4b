"""Log a trained classifier's run: params, lineage, predictions and the model."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mlflow.entities import Run

from mars_mlflow.comparison.reasons.segments import MAX_CATEGORIES
from mars_mlflow.data.alignment import align_classifiers
from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.runtime.classifier.credentials import find_secrets
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.digests import build_row_tags
from mars_mlflow.tracking.lineage import log_dataset_input
from mars_mlflow.tracking.model_saving import save_classifier
from mars_mlflow.tracking.models import log_model
from mars_mlflow.tracking.recording import build_records, write_record
from mars_mlflow.tracking.store import Store
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.fitting import TrainingFailure, TrainingResult
from mars_mlflow.training.problem import Problem
from mars_mlflow.training.sample_weights import describe_ignored_weights
from mars_mlflow.workflows.comparing.stored_folds import FOLD_SIZES
from mars_mlflow.workflows.train.source_tags import build_source_tags

_MLFLOW_TYPES = {"number": "double", "date": "datetime", "category": "string", "text": "string"}


class _TrainingError(MarsError):
    pass


def log_trained(store: Store, experiment_id: str, problem: Problem, trained: TrainingResult) -> str:
    columns = replace(problem.select_weights(problem.test_indices), groups=problem.test_groups)
    predictions = align_classifiers([trained.rows]).build(columns)
    (entry,) = build_records(predictions, problem.dataset.task)
    weight_notes = describe_ignored_weights(problem, trained.classifier)
    entry = replace(
        entry,
        key=problem.compute_key(trained.classifier),
        notes=(problem.role_summary, *problem.dataset.notes, *weight_notes),
        tags=_build_row_tags(problem),
        metrics={**entry.metrics, "training_seconds": trained.seconds},
        files={
            "config.yaml": _dump_resolved_config(problem, trained.classifier),
            "choices.txt": "\n".join([*problem.choices, *trained.warning_types, ""]),
        },
    )
    classifier, seconds = trained.classifier, trained.seconds
    with _start_classifier_run(store, experiment_id, problem, classifier, seconds) as run:
        _log_model(store, run, problem, trained, entry.metrics)
        write_record(store, run, replace(entry, metrics={}))
    return str(run.info.run_id)


def log_failed(store: Store, experiment_id: str, problem: Problem, failed: TrainingFailure) -> None:
    with (
        suppress(_TrainingError),
        _start_classifier_run(store, experiment_id, problem, failed.classifier) as run,
    ):
        store.upload_files(run, {"error.txt": redact_uris(failed.traceback).encode()})
        raise _TrainingError(failed.error_type)


def _format_fold_sizes(problem: Problem) -> dict[str, str]:
    """Return the fold sizes, which determine each row's fold: predictions are in fold order."""
    sizes = [str(len(fold.test)) for fold in problem.folds]
    return {FOLD_SIZES: ",".join(sizes)} if 1 < len(sizes) <= MAX_CATEGORIES else {}


def _build_row_tags(problem: Problem) -> dict[str, str]:
    sizes = [len(fold.test) for fold in problem.folds]
    folds = np.repeat(range(len(sizes)), sizes) if len(sizes) > 1 else None
    return build_row_tags(problem.test_ids, problem.features.iloc[problem.test_indices], folds)


@contextmanager
def _start_classifier_run(
    store: Store, experiment_id: str, problem: Problem, classifier: Classifier, seconds: float = 0
) -> Iterator[Run]:
    data = problem.dataset
    tags = {
        schema.ROLE: "classifier",
        schema.NAME: classifier.name,
        schema.DATA: problem.data_hash,
        **build_source_tags(problem),
    }
    with store.start_run(experiment_id, classifier.name, tags, elapsed_seconds=seconds) as run:
        params = _build_params(problem, classifier) | _format_fold_sizes(problem)
        store.log_batch(run.info.run_id, params=params)
        log_dataset_input(
            store,
            run.info.run_id,
            name=data.name,
            source=str(problem.source),
            content_hash=problem.data_hash,
            types={name: _MLFLOW_TYPES[format.kind] for name, format in data.formats.items()},
            rows=len(data.features),
        )
        yield run


def _build_params(problem: Problem, classifier: Classifier) -> dict[str, Any]:
    settings = _build_settings(problem, classifier)
    split = settings.pop("split")
    return {
        **settings,
        **{key: ",".join(x) for key, x in problem.read_options.items() if isinstance(x, tuple)},
        **{f"split.{key}": value for key, value in split.items()},
        "dataset": problem.dataset.name,
        "classifier": classifier.options.config["_target_"],
        **{f"model.{schema.to_key_segment(key)}": x for key, x in classifier.params.items()},
    }


def _build_settings(problem: Problem, classifier: Classifier) -> dict[str, Any]:
    data = problem.dataset
    return {
        "dataset": str(problem.source),
        **{key: list(x) if isinstance(x, tuple) else x for key, x in problem.read_options.items()},
        "target": data.target,
        "positive": data.positive,
        "id_column": data.id_column,
        **{option: x.name for option, x in data.weights.items()},
        "split": problem.split.settings,
        "seed": classifier.seed,
    }


def _dump_resolved_config(problem: Problem, classifier: Classifier) -> str:
    models = {classifier.options.code: dict(classifier.options.config)}
    config = {**_build_settings(problem, classifier), "models": models}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _log_model(
    store: Store, run: Run, problem: Problem, trained: TrainingResult, metrics: Mapping[str, float]
) -> None:
    classifier = trained.classifier
    with tempfile.TemporaryDirectory() as name:
        save_classifier(
            trained.model,
            Path(name),
            columns=problem.dataset.column_aliases,
            classes=trained.model.classes_,
            requirements=classifier.provenance.requirements,
            secrets=find_secrets(classifier.options.config),
        )
        params = _build_params(problem, classifier)
        log_model(store, run, Path(name), name=classifier.name, params=params, metrics=metrics)
