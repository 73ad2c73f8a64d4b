"""Create, validate and open a database store that is accessed without a server."""

import hashlib
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

import mlflow
import sqlalchemy
from filelock import FileLock

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import private_api

_CONNECT_TIMEOUT_SECONDS = 7


def get_sqlite_path(uri: str) -> Path | None:
    url = _parse_url(uri)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def open_database(uri: str) -> mlflow.MlflowClient:
    """Return a client. Create a missing store, but never trigger MLflow's implicit migration."""
    file = get_sqlite_path(uri)
    location = str(file.resolve() if file else redact_uris(uri))
    identity = hashlib.sha256(location.encode()).hexdigest()
    # MLflow's lock covers neither the default experiment nor equivalent forms of the path.
    with FileLock(Path(tempfile.gettempdir(), f"mars-mlflow-{identity[:16]}.lock"), mode=0o666):
        try:
            if file and not file.exists():
                _create_sqlite_store(file.resolve())
            else:
                _validate_revision(uri)
            return mlflow.MlflowClient(uri)
        except ImportError as error:
            raise MarsError(
                f"{redact_uris(uri)} needs a database driver. Install {error.name}, or name a "
                "driver that you have, as in postgresql+psycopg2://."
            ) from None
        except (sqlalchemy.exc.SQLAlchemyError, OSError) as error:
            reason = redact_uris(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise MarsError(
                f"Cannot open the store {redact_uris(uri)}: {reason}. Check MLFLOW_TRACKING_URI."
            ) from None


def _parse_url(uri: str) -> sqlalchemy.URL:
    # A driver's error would quote the misparsed host or port, which is part of the password.
    with suppress(ValueError, sqlalchemy.exc.ArgumentError):
        url = sqlalchemy.make_url(uri)
        if "@" not in (url.host or ""):
            return url
    raise MarsError(
        f"Cannot parse the URI {redact_uris(uri)}. Correct MLFLOW_TRACKING_URI; an @ in a "
        "password is written %40."
    )


def _create_sqlite_store(file: Path) -> None:
    """Create the store atomically: a partial one would look like another version's schema."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temp_file = file.with_name(f".{file.name}.new")
    temp_file.unlink(missing_ok=True)
    url = sqlalchemy.URL.create("sqlite", database=str(temp_file))
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    @sqlalchemy.event.listens_for(engine, "connect")
    def disable_journal(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")

    try:
        if not private_api.create_tables(engine):
            mlflow.MlflowClient(str(url))
        temp_file.replace(file)
    finally:
        temp_file.unlink(missing_ok=True)


def _read_revision(uri: str) -> str | None:
    """Return the Alembic revision, or None if MLflow has not initialized the database."""
    is_remote = uri.startswith(("postgres", "mysql"))
    timeouts = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS} if is_remote else {}
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=timeouts)
    with engine.connect() as connection:
        if not sqlalchemy.inspect(connection).has_table("alembic_version"):
            return None
        return connection.scalar(sqlalchemy.text("SELECT version_num FROM alembic_version"))


def _probe_latest_revision() -> str | None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        _create_sqlite_store(Path(temp_directory, "mlflow.db"))
        return _read_revision(f"sqlite:///{temp_directory}/mlflow.db")


def _validate_revision(uri: str) -> None:
    revision = _read_revision(uri)
    if revision and revision != (private_api.get_schema_revision() or _probe_latest_revision()):
        raise MarsError(
            f"The store {redact_uris(uri)} belongs to another MLflow version than this one "
            f"({mlflow.__version__}), and was not modified. Use the MLflow that wrote it; or, if "
            f"that one is older, back the store up and run: mlflow db upgrade {redact_uris(uri)}"
        )
