"""The `sample` command: select the rows to label, from unlabeled predictions or from models."""

import shlex
from argparse import Namespace
from pathlib import Path

import pandas as pd

from mars_mlflow.cli.flags import build_options, format_input_arguments, reject_flags
from mars_mlflow.cli.terminal import print_line, print_paragraph
from mars_mlflow.comparison.reasons.segments import parse_column_names
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.sample_file import (
    LABEL,
    TEXT_SUFFIXES,
    SampleFile,
    replace_file,
    validate_sample_path,
    write_sample,
)
from mars_mlflow.option_fields import list_options
from mars_mlflow.options import InferenceOptions, LayoutOptions, SampleOptions
from mars_mlflow.report.unlabeled_summary import format_unlabeled_summary
from mars_mlflow.workflows.sampling.drawing import (
    SampleRequest,
    SampleResult,
    sample_sources,
    validate_shown_columns,
)

_DEFAULT_PATH = Path("to_label.csv")


def run_sample(arguments: Namespace) -> None:
    if arguments.working_directory:
        arguments.out = _resolve_project_output(arguments)
    path, shown = arguments.out or _DEFAULT_PATH, parse_column_names(arguments.show)
    if not arguments.extend:
        validate_sample_path(path, shown)
    if arguments.model:
        result, arguments = _sample_models(arguments, path)
    else:
        reject_flags(arguments, "without --model", InferenceOptions)
        request = build_options(SampleRequest, arguments, source=None)
        result = sample_sources(arguments.files, request)
    if result.earlier:
        path = _choose_extension_path(Path(arguments.extend), arguments.out, result.earlier)
    write_sample(result.frame, path, result.earlier.table.separator if result.earlier else None)
    if arguments.project_run_id:
        _log_sample(arguments.project_run_id, result, path)

    for note in (*result.notes, *result.sample.notes):
        print_paragraph(note)
    for line in format_unlabeled_summary(result.sample):
        print_line(line)
    new_count = len(result.sample.rows) - (len(result.earlier.strata) if result.earlier else 0)
    kept = f", after the {len(result.earlier.strata):,} earlier ones" if result.earlier else ""
    print_line(f'Wrote {new_count:,} rows to {path}{kept}. Fill in "{LABEL}", then run:')
    command = ["mars-mlflow", "score", *format_input_arguments(arguments), f"--truth={path}"]
    if arguments.baseline:
        command[1] = "gate"
        command += [f"--baseline={arguments.baseline}", f"--candidate={arguments.candidate}"]
    print_line(f"  {shlex.join(command)}")


def _resolve_project_output(arguments: Namespace) -> Path | None:
    """Resolve `out` against the directory of `mlflow run`'s caller. None extends in place."""
    directory = arguments.working_directory
    if arguments.out or not arguments.extend:
        return directory / (arguments.out or _DEFAULT_PATH).expanduser()
    source = Path(arguments.extend)  # For a URI, it is a temporary download.
    return None if source.is_relative_to(directory) else directory / f"{source.stem}_extended.csv"


def _choose_extension_path(source: Path, out: Path | None, earlier: SampleFile) -> Path:
    """Return `source` if it can be rewritten without losing a sheet, a format or a title row."""
    is_plain = source.suffix.lower() in TEXT_SUFFIXES and not earlier.table.notes
    is_source = out is None or (out.exists() and source.exists() and out.samefile(source))
    if is_plain and is_source:
        return source
    path = out or source.with_name(f"{source.stem}_extended.csv")
    validate_sample_path(path, [])
    return path


def _sample_models(arguments: Namespace, path: Path) -> tuple[SampleResult, Namespace]:
    """Predict, draw, and save the predictions. Return the arguments that read them back."""
    from mars_mlflow.cli.evaluate import build_evaluation
    from mars_mlflow.inference.pool import InferencePool

    reject_flags(arguments, "with --model", LayoutOptions, "data", "common_rows")
    if len(arguments.files) > 1 or arguments.extend:
        raise MarsError(
            "--model takes one table and draws a first round. To extend a sample, name the "
            "predictions that were saved beside it, without --model."
        )
    validate_shown_columns(parse_column_names(arguments.show))
    with InferencePool(arguments.env_manager or "local", arguments.timeout) as workers:
        workers.warm_up()
        from mars_mlflow.tracking.connection.errors import translate_store_errors
        from mars_mlflow.tracking.store import Store
        from mars_mlflow.workflows.sampling.model_predictions import predict_unlabeled

        evaluation = build_evaluation(arguments, arguments.files[0], arguments.model)
        with translate_store_errors():
            frame = predict_unlabeled(Store(), evaluation, workers, print_line)

    file = path.with_name(f"{path.stem}_predictions.parquet")
    # A sample is useless without its predictions, and a copy may be with the labelers.
    if file.exists() and not _has_content(file, frame):
        raise MarsError(
            f"{file} holds other predictions, which an earlier sample may need. Remove it, or ",
            Fix(out=Placeholder("FILE")),
            ".",
        )
    kept = (*list_options(SampleOptions), "positive", "abstain", "project_run_id")
    saved = Namespace(files=[str(file)], **{x: getattr(arguments, x) for x in kept})
    result = sample_sources([frame], build_options(SampleRequest, saved, source=None))
    replace_file(file, lambda x: frame.to_parquet(x, index=False))
    print_line(f"Saved the predictions in {file}.")
    return result, saved


def _has_content(file: Path, frame: pd.DataFrame) -> bool:
    return file.is_file() and file.read_bytes() == frame.to_parquet(index=False)


def _log_sample(run_id: str, result: SampleResult, path: Path) -> None:
    """Record the file's location and size. Its rows may be private, so they are not stored."""
    from mars_mlflow.tracking.connection.errors import translate_store_errors
    from mars_mlflow.tracking.store import Store

    metrics = {
        "sample/rows": len(result.sample.rows),
        "sample/population_size": result.sample.population.count_rows(),
        "sample/expected_width": result.sample.expected_width,
    }
    with translate_store_errors():
        Store().log_batch(run_id, metrics=metrics, tags={"mars.sample": str(path.absolute())})
