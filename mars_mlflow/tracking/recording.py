"""Log predictions as classifier runs, reusing existing runs where possible."""

import json
import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property

from mlflow.entities import Run

from mars_mlflow.data.predictions import ClassifierPredictions, Predictions
from mars_mlflow.data.task import Task
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.performance import compute_standard_metrics
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import (
    LoadedRun,
    get_classifier,
    load_runs,
    mark_used,
    search_classifiers,
)
from mars_mlflow.tracking.digests import (
    compute_test_set_digest,
    compute_values_digest,
    compute_values_key,
    compute_weights_digest,
)
from mars_mlflow.tracking.prediction_files import compute_checksum, get_format_version, to_parquet
from mars_mlflow.tracking.store import MAX_TAG_LENGTH, Store, get_timestamp_ms
from mars_mlflow.tracking.ui.stale_views import remove_stale_views


@dataclass(frozen=True, eq=False)
class RunRecord:
    """The content of one classifier run. Built by `build_records` and extended with `replace`."""

    rows: ClassifierPredictions
    test_set: str
    positive: str | None
    metrics: Mapping[str, float]
    notes: Sequence[str] = ()
    key: str | None = None
    """Equal for the same classifier on the same rows. Defaults to a hash of name and values."""
    tags: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, object] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """File name to text, for additional artifacts."""

    @cached_property
    def all_tags(self) -> dict[str, str]:
        name, family = self.rows.name, self.rows.family or self.rows.name
        values = compute_values_digest(self.rows, self.test_set)
        return {
            schema.ROLE: "classifier",
            schema.NAME: name,
            schema.FAMILY: family,
            schema.KEY: self.key or compute_values_key(name, family, self.positive, values),
            schema.VALUES: values,
            schema.TEST_SET: self.test_set,
            schema.POSITIVE: self.positive or "",
            schema.NOTES: _join_notes(self.notes),
            **({schema.TEXTS: json.dumps(self.texts)} if self.texts else {}),
            **self.tags,
        }


@dataclass(frozen=True)
class RecordedRun(LoadedRun):
    reused: bool


def clean_up_experiment(store: Store, experiment_id: str) -> None:
    """Close the runs of dead processes and remove stale views. Call before adding runs."""
    store.close_abandoned_runs(experiment_id)
    remove_stale_views(store, experiment_id)


def build_records(predictions: Predictions, task: Task) -> list[RunRecord]:
    """Build one record per classifier, with its standard metrics and the import notes."""
    metrics = compute_standard_metrics(predictions, task).to_dict("index")
    parts = [predictions.extract_classifier(name) for name in predictions.names]
    test_set = compute_test_set_digest(parts[0].ids, parts[0].y_true)
    test_set += compute_weights_digest(parts[0].ids, parts[0].row_values)
    provenance = predictions.provenance
    notes, texts = provenance.notes, provenance.text_digests
    return [
        RunRecord(x, test_set, task.positive, metrics[x.name], notes, texts=texts) for x in parts
    ]


def log_records(
    store: Store, experiment_id: str, records: Sequence[RunRecord]
) -> list[RecordedRun]:
    """Return a finished run per record: the intact run with its key, or else a new one."""
    reusable_runs: dict[str, LoadedRun] = {}
    filters = {x.test_set: f"tags.{schema.TEST_SET} = '{x.test_set}'" for x in records}
    if len(records) == 1 and records[0].key:  # Avoids quadratic reads over single calls.
        filters = {records[0].test_set: f"tags.{schema.KEY} = '{records[0].key}'"}
    for test_set, filter in filters.items():
        keys = {x.all_tags[schema.KEY] for x in records if x.test_set == test_set}
        reusable_runs |= find_reusable_runs(store, experiment_id, keys, filter=filter)

    def log_or_reuse(record: RunRecord) -> str:
        if existing := reusable_runs.get(record.all_tags[schema.KEY]):
            # Keep the first import's notes: they also apply to a re-imported export.
            notes = _join_notes(list(dict.fromkeys([*existing.run.notes, *record.notes])))
            mark_used(store, {existing.run.run_id: {**record.all_tags, schema.NOTES: notes}})
            return existing.run.run_id
        with store.start_run(experiment_id, record.rows.name, record.all_tags) as run:
            write_record(store, run, record)
        return str(run.info.run_id)

    run_ids = store.write_concurrently(log_or_reuse, records)
    searches = (search_classifiers(store, [experiment_id], x) for x in filters.values())
    runs = {run.run_id: run for search in searches for run in search}
    return [
        RecordedRun(runs[run_id], record.rows, record.all_tags[schema.KEY] in reusable_runs)
        for run_id, record in zip(run_ids, records, strict=True)
    ]


def find_reusable_runs(
    store: Store, experiment_id: str, keys: Collection[str], *, filter: str | None = None
) -> dict[str, LoadedRun]:
    """Map each key to its latest finished run, if intact. `filter` only narrows the search."""
    runs = search_classifiers(store, [experiment_id], filter)
    latest = {run.key: run for run in reversed(runs) if not run.unusable_reason}.values()
    candidates = [run for run in latest if run.key in keys or run.is_keyed_by_bytes]
    intact = [x for x in load_runs(store, candidates) if isinstance(x, LoadedRun)]
    intact.sort(key=lambda x: x.run.last_used_ms)
    return {x.run.key: x for x in intact if x.run.key in keys}


def write_record(store: Store, run: Run, record: RunRecord) -> None:
    """Make `run` a classifier run. The checksum is written last, and marks the file as complete."""
    content = to_parquet(record.rows)
    files = {name: redact_uris(text).encode() for name, text in record.files.items()}
    store.upload_files(run, {schema.PREDICTIONS_FILE: content, **files})
    # MLflow cannot delete a metric, so an undefined one is overwritten with NaN.
    metrics = {
        k: x for k, x in record.metrics.items() if not math.isnan(x) or k in run.data.metrics
    }
    file_tags = {
        schema.FORMAT_TAG: str(get_format_version(record.rows)),
        schema.CHECKSUM: compute_checksum(content),
        schema.USED: str(get_timestamp_ms()),
    }
    tags = {**record.all_tags, **file_tags}
    store.log_batch(run.info.run_id, metrics=metrics, params=record.params, tags=tags)


def _join_notes(notes: Sequence[str]) -> str:
    """Join `notes`, one per line, truncating each so that all fit in a tag."""
    lines = [" ".join(note.split()) for note in notes]
    width = MAX_TAG_LENGTH
    while width > 40 and sum(min(len(line), width) + 1 for line in lines) > MAX_TAG_LENGTH:
        width = width * 3 // 4
    return "\n".join(textwrap.shorten(line, width, placeholder=" ...") for line in lines)


class PendingRun(ExitStack):
    """A RUNNING classifier run, which an exception in the block ends as FAILED or KILLED.

    It is created before inference so that, however the process ends, the latest run of the name
    is this one and not that of an earlier model.
    """

    def __init__(
        self, store: Store, experiment_id: str, run_name: str, tags: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._store, self._experiment_id = store, experiment_id
        tags = {schema.ROLE: "classifier", schema.MODEL_OPTIONS: "{}", **tags}
        self._run = self.enter_context(store.start_run(experiment_id, run_name, tags))

    def finish(self, record: RunRecord) -> LoadedRun:
        """Write `record`, or reuse the run that has its values if it has no key of its own."""
        store, experiment_id = self._store, self._experiment_id
        keys, query = [record.all_tags[schema.KEY]], f"tags.{schema.TEST_SET} = '{record.test_set}'"
        if not record.key and find_reusable_runs(store, experiment_id, keys, filter=query):
            (recorded,) = log_records(store, experiment_id, [record])
            self.discard()
            return recorded
        write_record(store, self._run, record)
        self.close()
        return LoadedRun(get_classifier(store, self._run.info.run_id), record.rows)

    def fail(self, reason: str) -> None:
        """End the run as FAILED, with `reason` in its error tag."""
        with suppress(MarsError), self:
            raise MarsError(reason)

    def discard(self) -> None:
        """Delete the run, because another has the model's predictions."""
        self.close()
        with self._store.suppress_denied_writes():
            self._store.client.delete_run(self._run.info.run_id)
