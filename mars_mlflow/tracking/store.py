"""The connection to a tracking store, and the lifecycle of its runs."""

import getpass
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from mars_mlflow.errors import MarsError
from mars_mlflow.progress import track_progress
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import private_api, schema
from mars_mlflow.tracking.artifacts import translate_artifact_errors
from mars_mlflow.tracking.connection import uris
from mars_mlflow.tracking.connection.errors import create_once, is_deleted, is_denied
from mars_mlflow.tracking.connection.server import get_ui_version, probe_server
from mars_mlflow.tracking.experiments import find_experiment, validate_experiment

_MAX_CONCURRENT_REQUESTS = 8  # MLflow's connection pool holds 10.
_MAX_PARAM_LENGTH = 6_000
MAX_TAG_LENGTH = 5_000  # The lowest limit among the supported servers.

_run_counter = count()


@contextmanager
def use_tracking_uri(redacted_uri: str) -> Iterator[None]:
    """Set `MLFLOW_TRACKING_URI`, which MLflow and worker processes read, within the block."""
    previous = os.environ.get("MLFLOW_TRACKING_URI")
    os.environ["MLFLOW_TRACKING_URI"] = _restore_credentials(redacted_uri)
    try:
        yield
    finally:
        del os.environ["MLFLOW_TRACKING_URI"]
        os.environ.update({"MLFLOW_TRACKING_URI": previous} if previous else {})


def _restore_credentials(redacted_uri: str) -> str:
    """Return `MLFLOW_TRACKING_URI` if it is `redacted_uri` with credentials."""
    environment_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return environment_uri if redact_uris(environment_uri) == redacted_uri else redacted_uri


class Store:
    """The tracking store at `uri`, or else MLflow's current one. Created lazily."""

    def __init__(self, uri: str | None = None, *, skip_probe: bool = False) -> None:
        """Fail fast if the server is down. With `skip_probe`, MLflow's retries apply instead."""
        self.uri = uri or mlflow.get_tracking_uri()
        scheme = uris.get_scheme(self.uri)
        self.is_database = scheme in uris.DATABASE_SCHEMES
        self.is_hosted = scheme in uris.HOSTED_PLUGINS
        self.is_server = self.is_hosted or scheme in uris.HTTP_SCHEMES
        if scheme in uris.HTTP_SCHEMES and not (skip_probe or mlflow.active_run()):
            probe_server(self.uri)

    @classmethod
    def from_redacted_uri(cls, redacted_uri: str) -> Store:
        """Open the store on a worker.

        Launchers write tasks to disk, so credentials reach a worker only through its environment.
        """
        return cls(_restore_credentials(redacted_uri), skip_probe=True)

    def __str__(self) -> str:
        return redact_uris(self.uri)

    @cached_property
    def client(self) -> mlflow.MlflowClient:
        if not self.is_database:
            return uris.open_client(self.uri)
        # A slow import, and unused with a server.
        from mars_mlflow.tracking.connection.database import open_database

        return open_database(self.uri)

    @property
    def file(self) -> Path | None:
        """The SQLite file, or None for any other backend."""
        if not self.is_database:
            return None
        from mars_mlflow.tracking.connection.database import get_sqlite_path

        return get_sqlite_path(self.uri)

    @property
    def path(self) -> Path | None:
        """The SQLite file or the directory (such as ./mlruns) of a local store."""
        return self.file if uris.get_scheme(self.uri) else uris.to_local_path(self.uri)

    @property
    def portable_uri(self) -> str:
        """The URI without credentials, and with an absolute path if the store is local."""
        if (file := self.file) and not file.is_absolute():
            scheme, query = self.uri.partition(":")[0], "".join(str(self).partition("?")[1:])
            return f"{scheme}:///{file.absolute()}{query}"
        return str(self if file else self.path or self)

    @property
    def ui_url(self) -> str | None:
        """The URL of the server's UI. None for a hosted store, whose UI has a separate login."""
        return str(self).rstrip("/") if self.is_server and not self.is_hosted else None

    @cached_property
    def ui_version(self) -> tuple[int, ...]:
        return get_ui_version(self.uri if self.ui_url else None)

    @contextmanager
    def suppress_denied_writes(self) -> Iterator[None]:
        """Ignore UI-only writes that are denied, target a deleted entity or are unsupported."""
        try:
            yield
        except MlflowException as error:
            if not (is_denied(error) or is_deleted(error) or self.is_hosted):
                raise

    def get_experiment(self, name: str | None = None, *, create: bool) -> Experiment:
        """Return the experiment `name`, or else MLflow's current experiment."""
        if not create:
            self.validate_exists()
        experiment = find_experiment(self.client, self.uri, name, create=create)
        validate_experiment(experiment, self.uri)
        if create and schema.FORMAT_TAG not in experiment.tags:
            self.set_experiment_tag(experiment.experiment_id, schema.FORMAT_TAG, str(schema.FORMAT))
        return experiment

    def get_experiment_by_id(self, experiment_id: str) -> Experiment:
        self.validate_exists()
        return validate_experiment(self.client.get_experiment(experiment_id), self.uri)

    def iterate_experiments(self) -> Iterator[Experiment]:
        return iterate_pages(self.client.search_experiments)

    def validate_exists(self) -> None:
        """Raise `MarsError` if a local store is missing, so that a read does not create it."""
        if self.path and not self.path.exists():
            raise MarsError(
                f"There is no store at {self.path}. Train or import classifiers first, or point "
                "MLFLOW_TRACKING_URI at the store that has them."
            )

    def get_active_run(self) -> Run | None:
        """Fetch the current state of the run that the caller started with `mlflow.start_run`."""
        run = mlflow.active_run()
        return run and self.client.get_run(run.info.run_id)

    def set_experiment_tag(self, experiment_id: str, key: str, value: str) -> None:
        try:
            self.client.set_experiment_tag(experiment_id, key, value)
        except MlflowException:  # Concurrent inserts conflict; the retry is an update.
            self.client.set_experiment_tag(experiment_id, key, value)

    def get_project_run(self, run_id: str | None) -> Run | None:
        """Return the run that `mlflow run` started for this process, if there is one."""
        if not run_id:
            return None
        if self.file and not self.file.exists():
            raise MarsError(
                f"MLFLOW_TRACKING_URI={self} is relative, and the project runs in another "
                "directory than your shell. Use an absolute path: sqlite:////path/to/mlflow.db"
            )
        return self.client.get_run(run_id)

    def search_runs(
        self,
        experiments: Iterable[str],
        filter: str,
        view: int = ViewType.ACTIVE_ONLY,
        **paging: Any,
    ) -> Iterator[Run]:
        return iterate_pages(self.client.search_runs, list(experiments), filter, view, **paging)

    @contextmanager
    def start_run(
        self, experiment_id: str, name: str, tags: Mapping[str, str], *, elapsed_seconds: float = 0
    ) -> Iterator[Run]:
        """Create a run that ends as FINISHED if the block completes, else as FAILED or KILLED."""
        process_tag = _create_process_tag()
        default_tags = {
            schema.FORMAT_TAG: str(schema.FORMAT),
            schema.PROCESS: process_tag,
            "mlflow.user": get_user_name(),
            "mlflow.source.name": "mars-mlflow",
        }
        start_time = get_timestamp_ms() - int(elapsed_seconds * 1000)
        run_filter = f"tags.{schema.PROCESS} = '{process_tag}' AND start_time = {start_time}"
        tags, name = _sanitize_tags({**default_tags, **tags}), redact_uris(name)[:250]
        try:
            run = create_once(
                lambda: self.client.create_run(experiment_id, start_time, tags, name),
                lambda: self.search_runs([experiment_id], run_filter),
            )
            yield run
            self.client.set_terminated(run.info.run_id)
        except BaseException as error:
            # Search, because an interrupt can arrive before `create_run` returns the stored run.
            with suppress(MlflowException):
                running = f"{run_filter} AND status = 'RUNNING'"
                for run in self.search_runs([experiment_id], running):
                    status = "FAILED" if isinstance(error, Exception) else "KILLED"
                    self.client.set_terminated(run.info.run_id, status)
                    self.log_batch(run.info.run_id, tags={schema.ERROR: _describe_error(error)})
            raise

    def close_abandoned_runs(self, experiment_id: str) -> None:
        """Mark as KILLED the RUNNING runs whose process on this host has exited."""
        for run in self.search_runs([experiment_id], "attributes.status = 'RUNNING'"):
            if _is_process_dead(run.data.tags.get(schema.PROCESS, "")):
                self.client.set_terminated(run.info.run_id, "KILLED")

    def log_batch(
        self,
        run_id: str,
        *,
        metrics: Mapping[str, float] | None = None,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, str] | None = None,
        timestamp_ms: int | None = None,
    ) -> None:
        """Log redacted params, tags and metrics in as few requests as MLflow allows."""
        timestamp_ms = timestamp_ms or get_timestamp_ms()
        self.client.log_batch(
            run_id,
            [Metric(key, float(value), timestamp_ms, 0) for key, value in (metrics or {}).items()],
            [Param(key, value) for key, value in sanitize_params(params or {}).items()],
            [RunTag(key, value) for key, value in _sanitize_tags(tags or {}).items()],
            synchronous=True,
        )

    def upload_directory(self, run: Run, directory: Path, path: str | None = None) -> None:
        location = f"{run.info.artifact_uri}/{path}" if path else run.info.artifact_uri
        with translate_artifact_errors(location, "write"):
            if not private_api.upload_directory(self.uri, location, directory):
                self.client.log_artifacts(run.info.run_id, str(directory), path)

    def upload_files(self, run: Run, contents: Mapping[str, bytes]) -> None:
        """Upload an artifact for each file name in `contents`."""
        with tempfile.TemporaryDirectory() as temp_directory:
            for name, content in contents.items():
                Path(temp_directory, name).write_bytes(content)
            self.upload_directory(run, Path(temp_directory))

    def download_artifacts(self, run_id: str, directory: Path) -> None:
        with translate_artifact_errors(f"runs:/{run_id}", "read"):
            self.client.download_artifacts(run_id, "", str(directory))

    def read_concurrently[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Map `function` over `items` in threads, to overlap the latency of small requests."""
        return _map_with_progress("Reading runs", function, list(items), _MAX_CONCURRENT_REQUESTS)

    def write_concurrently[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Map `function` over `items` in threads, or serially if the store is local."""
        return _map_with_progress("Writing runs", function, list(items), self._max_writers)

    @contextmanager
    def write_in_background[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[list[Result]]:
        """Run `write_concurrently` during the block. The list is filled on a normal exit."""
        results: list[Result] = []
        with _open_thread_pool(self._max_writers) as pool:
            pending = pool.map(function, items)
            yield results
            results.extend(pending)

    @property
    def _max_writers(self) -> int:
        return 1 if self.path else _MAX_CONCURRENT_REQUESTS


@contextmanager
def _open_thread_pool(max_workers: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(max_workers)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _map_with_progress[Item, Result](
    description: str, function: Callable[[Item], Result], items: list[Item], max_workers: int
) -> list[Result]:
    with track_progress(description, len(items)) as step_done:

        def call_and_advance(item: Item) -> Result:
            result = function(item)
            step_done()
            return result

        if max_workers == 1:
            return [call_and_advance(item) for item in items]
        # The first call is serial: creating boto3's first client is not thread-safe.
        first_result = [call_and_advance(item) for item in items[:1]]
        with _open_thread_pool(max_workers) as pool:
            return [*first_result, *pool.map(call_and_advance, items[1:])]


def get_timestamp_ms() -> int:
    """Return the Unix time in milliseconds, which is MLflow's unit."""
    return time.time_ns() // 1_000_000


def iterate_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Yield the results of an MLflow search method from all of its pages."""
    token = None
    while True:
        page = search(*arguments, page_token=token, **options)
        yield from page
        if not (token := page.token):
            return


def sanitize_params(params: Mapping[str, object]) -> dict[str, str]:
    """Convert the values to redacted strings within MLflow's length limit."""
    return {key: redact_uris(value)[:_MAX_PARAM_LENGTH] for key, value in params.items()}


def _sanitize_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: redact_uris(value)[:MAX_TAG_LENGTH] for key, value in tags.items()}


def get_user_name() -> str:
    """Return the `mlflow.user` of the runs that this process creates."""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    return "unknown"


def _describe_error(error: BaseException) -> str:
    """Return what may be stored of `error`: another library's message may quote a table."""
    return str(error.redact_message()) if isinstance(error, MarsError) else type(error).__name__


def _create_process_tag() -> str:
    """Return a tag that identifies this process and is unique to one run."""
    return f"{socket.gethostname()}:{os.getpid()}:{next(_run_counter)}"


def _is_process_dead(process_tag: str) -> bool:
    """Return False if unknown: on another host, or off POSIX, where `os.kill` always kills."""
    host, _, process = process_tag.partition(":")
    if os.name != "posix" or host != socket.gethostname():
        return False
    try:
        os.kill(int(process.partition(":")[0]), 0)
    except OSError as error:  # PermissionError: the process is alive, under another user.
        return isinstance(error, ProcessLookupError)
    return False
