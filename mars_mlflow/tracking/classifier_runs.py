"""Search for classifier runs and load their predictions."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.artifacts import read_artifact
from mars_mlflow.tracking.digests import compute_values_digest, compute_values_key
from mars_mlflow.tracking.prediction_files import TestSetCache, compute_checksum, from_parquet
from mars_mlflow.tracking.store import Store, get_timestamp_ms

CLASSIFIER_FILTER = f"tags.{schema.ROLE} = 'classifier'"
RUN_ID_LENGTH = 32
DELETED_REASON = "it was deleted"


@dataclass(frozen=True)
class ClassifierRun:
    """A run's tags, params and metrics, which a search returns without fetching artifacts."""

    run_id: str
    experiment_id: str
    artifact_uri: str
    name: str
    family: str
    user: str
    key: str
    checksum: str
    test_set: str
    """The digest of its ids and true labels, and of any weights, counts, groups and costs."""
    values: str | None = None
    """The digest of its predictions. A run from 0.1.0 has none until it is loaded."""
    folds: str | None = None
    columns: frozenset[str] = frozenset()
    """Digests of the feature columns. Like `folds`, from `build_row_tags`, if that was called."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Digests of the input table's metadata columns, by column name."""
    variant: str = ""
    """Set by `RunSelection` if runs with these ids and labels differ in folds or columns."""
    positive: str | None = None
    data: str | None = None
    """The content hash of the data set. Like `source`, set only on trained runs."""
    source: str | None = None
    dataset: str | None = None
    """The name of the file that the run was last trained on or reused for."""
    model_uri: str | None = None
    """The model that was evaluated, where that belongs to another run."""
    is_evaluated: bool = False
    """Whether `evaluate` or `gate` created the run for a model."""
    is_finished: bool = True
    requested_name: str = ""
    """The name, such as an alias, under which the model was last evaluated or gated."""
    notes: tuple[str, ...] = ()
    sample_arguments: tuple[str, ...] = ()
    """If its labels are a sample that `import` read: the arguments of `sample` that extend it."""
    run_name: str = ""
    comparison_id: str | None = None
    """The comparison run that wrote this run's `mars/` metrics."""
    last_used_ms: int = 0
    params: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    unusable_reason: str | None = None
    """Why the run is excluded from every cohort."""

    @property
    def test_key(self) -> str:
        """The test set and its variant. Equal for runs that are comparable."""
        return self.test_set + self.variant

    @property
    def is_keyed_by_bytes(self) -> bool:
        """Whether `key` hashes the Parquet bytes, which vary with pyarrow (0.1.0's imports)."""
        return not (self.values or self.data)

    @classmethod
    def from_run(cls, run: Run) -> ClassifierRun:
        tags, info = run.data.tags, run.info
        name = tags.get(schema.NAME) or info.run_name or info.run_id
        used = tags.get(schema.USED, "")
        return cls(
            run_id=info.run_id,
            experiment_id=info.experiment_id,
            artifact_uri=info.artifact_uri,
            name=name,
            family=tags.get(schema.FAMILY, name),
            user=tags.get("mlflow.user", ""),
            key=tags.get(schema.KEY, ""),
            checksum=tags.get(schema.CHECKSUM, ""),
            test_set=tags.get(schema.TEST_SET, ""),
            values=tags.get(schema.VALUES),
            folds=tags.get(schema.FOLDS) or _infer_folds_from_params(run.data.params, tags),
            columns=frozenset(tags.get(schema.COLUMNS, "").split()),
            texts=json.loads(tags.get(schema.TEXTS, "{}")),
            model_uri=tags.get(schema.MODEL),
            is_evaluated=schema.MODEL_OPTIONS in tags,
            is_finished=info.status == "FINISHED",
            requested_name=tags.get(schema.REQUESTED_NAME, name),
            notes=tuple(tags.get(schema.NOTES, "").splitlines()),
            sample_arguments=tuple(json.loads(tags.get(schema.SAMPLE_ARGUMENTS, "[]"))),
            run_name=info.run_name,
            comparison_id=tags.get(schema.COMPARISON),
            positive=tags.get(schema.POSITIVE) or None,
            data=tags.get(schema.DATA),
            source=tags.get(schema.SOURCE),
            dataset=tags.get(schema.DATASET),
            last_used_ms=int(used) if used.isdecimal() else info.start_time,
            params=run.data.params,
            metrics=run.data.metrics,
            unusable_reason=_get_unusable_reason(run),
        )


@dataclass(frozen=True)
class LoadedRun:
    """A classifier run and its predictions."""

    run: ClassifierRun
    rows: ClassifierPredictions


@dataclass(frozen=True)
class LoadFailure:
    """Why a run's predictions cannot be loaded."""

    reason: str


def _infer_folds_from_params(params: Mapping[str, str], tags: Mapping[str, str]) -> str | None:
    """Identify the folds of a 0.1.0 run, which has no folds tag, by its split params."""
    if schema.DATA not in tags or params.get("split.kind") != "cv":
        return None
    return repr(sorted(item for item in params.items() if item[0].startswith("split.")))


def _get_unusable_reason(run: Run) -> str | None:
    tags = run.data.tags
    if run.info.lifecycle_stage != "active":
        return DELETED_REASON
    if schema.is_later_format(tags):
        return f"it is in format {tags[schema.FORMAT_TAG]}, which needs a later mars-mlflow"
    if run.info.status != "FINISHED":
        error = f" ({tags[schema.ERROR][:200]})" if schema.ERROR in tags else ""
        return f"its status is {run.info.status}{error}"
    if not {schema.CHECKSUM, schema.TEST_SET, schema.KEY} <= tags.keys():
        return "its predictions were not logged with mars.log_predictions or mars-mlflow"
    return None


def search_classifiers(
    store: Store, experiment_ids: Iterable[str], filter: str | None = None
) -> list[ClassifierRun]:
    """Return the matching classifier runs, usable or not, the most recently used first."""
    query = f"{CLASSIFIER_FILTER} AND {filter}" if filter else CLASSIFIER_FILTER
    try:
        runs = list(
            map(ClassifierRun.from_run, store.search_runs(experiment_ids, query, ViewType.ALL))
        )
    except MlflowException as error:
        if not filter or error.error_code != "INVALID_PARAMETER_VALUE":
            raise
        raise MarsError(
            f"Invalid filter {filter!r}: {error.message.partition(' Valid keys')[0]} "
            "Use MLflow's search syntax: metrics.f1 > 0.7 AND tags.mars.family = 'rf'"
        ) from None
    # A discarded `PendingRun` is finished without predictions.
    runs = [run for run in runs if run.checksum or not (run.is_evaluated and run.is_finished)]
    return sorted(runs, key=lambda run: (-run.last_used_ms, run.run_id))


def get_classifier(store: Store, run_id: str) -> ClassifierRun:
    """Return the run whose id equals or starts with `run_id`."""
    store.validate_exists()
    if len(run_id) >= RUN_ID_LENGTH:
        return ClassifierRun.from_run(store.client.get_run(run_id))
    experiment_ids = [experiment.experiment_id for experiment in store.iterate_experiments()]
    prefix_filter = f"attributes.run_id LIKE '{run_id}%'"
    matches = search_classifiers(store, experiment_ids, prefix_filter) if run_id.isalnum() else []
    if len(matches) != 1:
        raise MarsError(
            f'{len(matches) or "No"} classifier runs have an id that starts with "{run_id}". '
            "Copy the full run id from the MLflow UI."
        )
    return matches[0]


def mark_used(store: Store, tags_by_run: Mapping[str, Mapping[str, str]]) -> None:
    """Set each run's tags, and mark the runs as the most recently used, in the given order."""
    timestamps = dict(zip(tags_by_run, count(get_timestamp_ms()), strict=False))
    tags = {x: {**tags_by_run[x], schema.USED: str(timestamps[x])} for x in tags_by_run}
    store.write_concurrently(lambda run_id: store.log_batch(run_id, tags=tags[run_id]), tags)


def load_runs(store: Store, runs: Iterable[ClassifierRun]) -> list[LoadedRun | LoadFailure]:
    test_set_cache: TestSetCache = {}
    return store.read_concurrently(lambda run: load_run(store, run, test_set_cache), runs)


def load_run(
    store: Store, run: ClassifierRun, test_set_cache: TestSetCache | None = None
) -> LoadedRun | LoadFailure:
    """Download and verify a run's predictions. Raise `MarsError` only if the store fails."""
    file = schema.PREDICTIONS_FILE
    if (content := read_artifact(store.uri, run.artifact_uri, file)) is None:
        return LoadFailure(f"its {file} is missing from {redact_uris(run.artifact_uri)}")
    if compute_checksum(content) != run.checksum:
        return LoadFailure(f"its {file} is truncated, or is not the file that was logged")
    try:
        test_set_cache = {} if test_set_cache is None else test_set_cache
        rows = from_parquet(content, run.name, run.family, test_set_cache)
    except ValueError, KeyError, TypeError, OSError:
        return LoadFailure(f"its {file} is not a table of predictions")
    values = run.values or compute_values_digest(rows, run.test_set)
    if run.is_keyed_by_bytes:
        run = replace(run, key=compute_values_key(run.name, run.family, run.positive, values))
    return LoadedRun(replace(run, values=values), rows)
