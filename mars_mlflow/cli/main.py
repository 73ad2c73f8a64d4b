"""The entry point: parse the arguments, dispatch, and report any failure as one message."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from mars_mlflow.cli.fixes import format_cli_fix
from mars_mlflow.cli.interrupts import handle_interrupts
from mars_mlflow.cli.parser import parse_arguments
from mars_mlflow.errors import MarsError
from mars_mlflow.imports import import_without_gc
from mars_mlflow.mlflow_settings import MLFLOW_ENVIRONMENT
from mars_mlflow.redaction import redact_uris

_INTERRUPTED_EXIT_CODE = 130
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SQLITE_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
_THREAD_ERROR = "can't start new thread"


@handle_interrupts()
def main(argv: Sequence[str] | None = None) -> int:
    _prepare_process()
    tokens = sys.argv[1:] if argv is None else argv
    try:
        arguments = parse_arguments(tokens)
        # Remove the variable, or each worker's first run would resume the project's run.
        run_id = os.environ.pop("MLFLOW_RUN_ID", None)
        arguments.project_run_id = run_id if getattr(arguments, "project", False) else None
        if arguments.project_run_id:
            # An older `mlflow run` creates its run in ./mlruns, which newer MLflow rejects.
            os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        # Import lazily, so that each command loads only the libraries that it needs.
        module, function = arguments.handler
        return getattr(import_without_gc(f"mars_mlflow.cli.{module}"), function)(arguments) or 0
    except MarsError as error:
        # An error raised `from None` may have reported a full disk as a failure of the store.
        exhausted = None if error.__cause__ else _describe_exhausted_resource(error.__context__)
        return _report_error(
            exhausted or error.format_message(lambda fix: format_cli_fix(fix, tokens))
        )
    except KeyboardInterrupt:
        print("Interrupted. What had finished is kept.", file=sys.stderr)
        return _INTERRUPTED_EXIT_CODE
    except BrokenPipeError:  # The consumer, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if message := _describe_exhausted_resource(error):
            return _report_error(message)
        raise


def _report_error(message: str) -> int:
    from mars_mlflow.display_text import to_printable

    print(
        *map(to_printable, f"Error: {redact_uris(message)}".split("\n")), sep="\n", file=sys.stderr
    )
    return 1


def _describe_exhausted_resource(error: BaseException | None) -> str | None:
    """Return a message if `error`, or an error that it wraps, is a lack of memory or disk space."""
    while error:
        code, text = getattr(error, "errno", None), str(error)
        if isinstance(error, MemoryError) or code == errno.ENOMEM or text == _THREAD_ERROR:
            return (
                f"Out of memory{f' ({text})' if text else ''}. Use fewer rows, columns or "
                "classifiers, or a machine with more memory."
            )
        is_full_store = getattr(error, "sqlite_errorname", "") in _SQLITE_DISK_ERRORS
        # `shutil.copytree` keeps only the text of each failure.
        if (
            is_full_store
            or code in _DISK_ERRORS
            or any(f"[Errno {x}]" in text for x in _DISK_ERRORS)
        ):
            return (
                f"Out of disk space ({text[:300]}). Free some in the output directory, the store "
                "or the temporary directory (TMPDIR), and run this again."
            )
        error = error.__cause__ or error.__context__
    return None


def _prepare_process() -> None:
    # Imports allocate about a million long-lived objects. Repeated garbage collection over them,
    # during imports and at exit, would take a fifth of a short command's time.
    gc.set_threshold(100_000, 50)
    atexit.register(gc.freeze)
    # Hide library warnings. The filter is appended, so that -W and PYTHONWARNINGS still apply.
    warnings.simplefilter("ignore", append=True)
    # Use environment variables, so that worker processes inherit the settings.
    for name, value in MLFLOW_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "true")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Retry for about a minute, enough for a server restart. MLflow's default is four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "5")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
