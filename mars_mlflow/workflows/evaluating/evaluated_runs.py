"""Run inference with each model and log it as a classifier run, or reuse an existing run."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any

from mlflow.models import Model

from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.display_text import to_printable
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.hashing import hash_repr
from mars_mlflow.inference.compatibility import find_version_mismatches
from mars_mlflow.inference.failures import get_result
from mars_mlflow.inference.inputs import TableFiles, iter_batches, save_tables
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.inference.replies import UnmatchedCodesError
from mars_mlflow.inference.sources import ModelSource, download_model, hash_model_files
from mars_mlflow.processes import start_watchdog
from mars_mlflow.progress import suspend_progress, track_progress
from mars_mlflow.report.images.renderer import prestart_renderer
from mars_mlflow.runtime.inference.worker import call_with_model, predict_batches, predict_files
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import ClassifierRun, LoadedRun, mark_used
from mars_mlflow.tracking.digests import compute_test_set_digest, compute_weights_digest
from mars_mlflow.tracking.recording import PendingRun, RunRecord, find_reusable_runs
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.evaluating.model_records import RecordBuilder, TrainingRowsError
from mars_mlflow.workflows.evaluating.table_lineage import log_evaluated_table
from mars_mlflow.workflows.outcome import ProgressCallback

_SLOW_MODEL_SECONDS = 30


@dataclass(frozen=True)
class InMemoryModel:
    """A fitted estimator that the caller passed instead of a URI."""

    name: str
    model: Any


@dataclass(frozen=True, eq=False)
class Evaluator:
    store: Store
    experiment_id: str | None
    """None disables logging."""
    builder: RecordBuilder
    workers: InferencePool | None
    report_progress: ProgressCallback
    format_fix: Callable[[Fix], str]
    keep_version_names: bool = False
    """Whether a reused run that is named by its version keeps that name in later comparisons."""
    failures: list[LeftOut] = field(default_factory=list)
    """Filled by `run`: the models that were requested and have no predictions."""
    _download_lock: Lock = field(default_factory=Lock)

    def run(self, models: Sequence[ModelSource | InMemoryModel]) -> list[LoadedRun | LeftOut]:
        """Return a result per model, in order. Downloads and logging overlap with inference."""
        sources = [model for model in models if isinstance(model, ModelSource)]
        with ExitStack() as stack:
            reusable_runs = self._find_reusable({x.identity: x.name for x in sources if x.identity})
            reused = {
                x.name: self._mark_reused(reusable_runs[x.identity], x)
                for x in sources
                if x.identity and x.identity in reusable_runs
            }
            new_models = [model for model in models if model.name not in reused]
            pending_runs = {
                x.name: stack.enter_context(open_pending_run(self.store, self.experiment_id, x))
                for x in new_models
                if self.experiment_id is not None
            }
            if new_models:
                prestart_renderer()
            pool = ThreadPoolExecutor(self.workers.worker_count + 1 if self.workers else 1)
            stack.callback(pool.shutdown, cancel_futures=True)
            if self.workers:
                stack.callback(self.workers.stop)
                _ = (
                    self._table_key,
                    self.builder.row_tags,
                )  # Cache these before the threads read them.
            getters = {
                x.name: pool.submit(self._predict_in_worker, x).result
                if isinstance(x, ModelSource)
                else partial(self._predict_in_process, x)
                for x in new_models
            }
            results: list[LoadedRun | LeftOut] = []
            with track_progress("Predicting", len(models)) as step_done:
                for model in models:
                    if run := reused.get(model.name):
                        self._report_status(model, f"reused (run {run.run.run_id[:8]})")
                    pending = pending_runs.get(model.name)
                    results.append(run or self._finish_run(model, getters.pop(model.name), pending))
                    step_done()
            return results

    def _finish_run(
        self,
        model: ModelSource | InMemoryModel,
        get_record: Callable[[], RunRecord | LoadedRun],
        pending_run: PendingRun | None,
    ) -> LoadedRun | LeftOut:
        try:
            result = get_record()
        except UnmatchedCodesError:
            raise
        except MarsError as error:
            reason = error.redact_message().format_message(self.format_fix)
            left_out = LeftOut(model.name, reason, error.format_message(self.format_fix))
            self.report_progress(f"  {model.name}: FAILED")
            if pending_run:
                pending_run.fail(left_out.reason)
            is_from_experiment = isinstance(model, ModelSource) and model.is_from_experiment
            if not (is_from_experiment and isinstance(error, TrainingRowsError)):
                self.failures.append(left_out)
            return left_out
        if isinstance(result, LoadedRun):  # Matched by the digest of the downloaded files.
            assert isinstance(model, ModelSource)
            assert pending_run
            self._report_status(model, f"reused (run {result.run.run_id[:8]})")
            reused_run = self._mark_reused(result, model)
            pending_run.discard()
            return reused_run
        self._report_status(model, f"done, on {len(result.rows.ids):,} rows")
        if pending_run is None:
            return LoadedRun(_build_unlogged_run(result), result.rows)
        recorded = pending_run.finish(result)
        log_evaluated_table(self.store, recorded.run, self.builder.holdout)
        return recorded

    def _report_status(self, model: ModelSource | InMemoryModel, status: str) -> None:
        uri = f" = {model.uri}" if isinstance(model, ModelSource) else ""
        self.report_progress(f"  {model.name}{uri}: {status}")

    def _predict_in_process(self, fitted: InMemoryModel) -> RunRecord:
        batches = iter_batches(self.builder.holdout.parsed, self.builder.holdout.written)
        with self._warn_if_slow(fitted):
            options = self.builder.get_options(fitted.name)
            reply = call_with_model(predict_batches, lambda: fitted.model, batches, options)
        return self.builder.build_record(fitted.name, get_result(reply))

    def _predict_in_worker(self, source: ModelSource) -> RunRecord | LoadedRun:
        assert self.workers
        temp_directory = Path(tempfile.mkdtemp(dir=self.workers.temp_directory))
        try:
            with self._download_lock:  # Creating boto3's first client is not thread-safe.
                model_directory = download_model(source.uri, temp_directory)
            identity = source.identity or f"{source.uri} {hash_model_files(model_directory)}"
            if not source.identity and (runs := self._find_reusable({identity: source.name})):
                return runs[identity]
            reply = self.workers.run(
                predict_files,
                model_directory,
                list(map(str, self._files.paths)),
                self.builder.get_options(source.name),
                tracking_uri=self.store.uri,
                monitor=self._warn_if_slow(source),
            )
            if self.workers.env_manager == "local":
                mismatches = find_version_mismatches(model_directory)
                reply["version_mismatch"] = mismatches.get("scikit-learn")
            record = self.builder.build_record(
                source.name, reply, Model.load(model_directory).run_id
            )
        finally:
            shutil.rmtree(temp_directory, ignore_errors=True)
        tags = {**record.tags, schema.MODEL: source.uri}
        params = {**record.params, "model": source.uri}
        key = self._compute_reuse_key(identity, source.name)
        return replace(record, key=key, tags=tags, params=params)

    def _warn_if_slow(self, model: ModelSource | InMemoryModel) -> AbstractContextManager[object]:
        """Log a warning if inference is slow, since a hung model cannot be told from a slow one."""
        message = f'Still waiting for "{to_printable(model.name)}" after {_SLOW_MODEL_SECONDS} s.'
        if isinstance(model, ModelSource):
            fix = self.format_fix(Fix(timeout=Placeholder("SECONDS")))
            message += f" To leave out a model that takes too long, {fix}."

        def warn() -> None:
            with suspend_progress():
                logging.getLogger("mars_mlflow").warning(message)

        return start_watchdog(_SLOW_MODEL_SECONDS, warn)

    def _mark_reused(self, loaded_run: LoadedRun, source: ModelSource) -> LoadedRun:
        """Make `loaded_run` the latest run of `source.name`. Its MLflow run name never changes."""
        name, dataset = source.name, self.builder.holdout.name
        tags = {schema.REQUESTED_NAME: source.requested_name, schema.DATASET: dataset}
        if not (self.keep_version_names and loaded_run.run.name == source.version_name):
            tags |= {schema.NAME: name, schema.FAMILY: name}
        mark_used(self.store, {loaded_run.run.run_id: tags})
        run = replace(loaded_run.run, name=name, family=name, dataset=dataset)
        return LoadedRun(run, replace(loaded_run.rows, name=name, family=name))

    def _find_reusable(self, names: Mapping[str, str]) -> dict[str, LoadedRun]:
        """Return the existing runs by identity. `names` maps identities to model names."""
        keys = {self._compute_reuse_key(x, name): x for x, name in names.items()}
        if self.experiment_id is None or not keys:
            return {}
        query = (
            f"tags.{schema.KEY} = '{min(keys)}'" if len(keys) == 1 else f"tags.{schema.MODEL} != ''"
        )
        runs_by_key = find_reusable_runs(self.store, self.experiment_id, keys, filter=query)
        return {keys[key]: run for key, run in runs_by_key.items()}

    def _compute_reuse_key(self, identity: str, name: str) -> str:
        assert self.workers
        config = asdict(self.builder.get_config(name))
        return hash_repr((identity, self._table_key, config, self.workers.env_manager), 32)

    @cached_property
    def _table_key(self) -> tuple[object, ...]:
        data = self.builder.holdout
        rows = compute_test_set_digest(data.ids, data.labels)
        rows += compute_weights_digest(data.ids, self.builder.row_values)
        return self._files.digest, rows, data.target, data.task.positive

    @cached_property
    def _files(self) -> TableFiles:
        assert self.workers
        data, portable = self.builder.holdout, self.workers.env_manager != "local"
        return save_tables(
            data.parsed, data.written, self.workers.temp_directory, portable=portable
        )


def open_pending_run(
    store: Store, experiment_id: str, model: ModelSource | InMemoryModel
) -> PendingRun:
    """Start the run that supersedes the earlier models of the same name."""
    run_name, tags = model.name, {schema.NAME: model.name}
    if isinstance(model, ModelSource):
        run_name = model.run_name
        tags |= {schema.MODEL: model.uri, schema.REQUESTED_NAME: model.requested_name}
    return PendingRun(store, experiment_id, run_name, tags)


def _build_unlogged_run(record: RunRecord) -> ClassifierRun:
    """Build the `ClassifierRun` that logging `record` would produce."""
    name = record.rows.name
    return ClassifierRun(
        *("", "", "", name, name, "", "", "", record.test_set),
        positive=record.positive,
        model_uri=record.tags.get(schema.MODEL),
        notes=tuple(record.notes),
    )
