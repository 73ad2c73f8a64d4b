"""The worker process that runs comparison and training tasks."""

from dataclasses import replace
from importlib import import_module
from itertools import count
from pathlib import Path

from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.errors import MarsError
from mars_mlflow.io.contact_details import replace_contact_ids
from mars_mlflow.io.layouts.sources import read_alignment
from mars_mlflow.io.metadata import read_metadata
from mars_mlflow.io.weight_roles import build_predictions
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import ComparisonOptions, ReportOptions, TaskOptions
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.tracking.classifier_runs import get_classifier
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.store import Store
from mars_mlflow.training.catalog import load_builtin_options
from mars_mlflow.training.job import Job
from mars_mlflow.web.tasks import ComparisonTask, JobTask, TaskResult, TrainingTask
from mars_mlflow.web.uploads import Upload
from mars_mlflow.web.worker_process import serve_tasks
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort
from mars_mlflow.workflows.importing import import_predictions
from mars_mlflow.workflows.outcome import ProgressCallback, PublishedComparison
from mars_mlflow.workflows.publishing import publish_comparison
from mars_mlflow.workflows.train.launching import StudySetup
from mars_mlflow.workflows.train.study import train


def execute_task(task: JobTask, directory: Path, report_progress: ProgressCallback) -> TaskResult:
    with translate_store_errors():
        store = Store()
        experiment = _resolve_experiment_name(store, task.experiment)
        setup = StudySetup(store, experiment, report_progress=report_progress)
        if isinstance(task, ComparisonTask):
            published = _compare_uploads(task, directory, setup)
        else:
            published = _train_classifiers(task, directory, setup)
        (output := directory / "output").mkdir()
        store.download_artifacts(published.run_id, output)
    files = {file.name: file.read_bytes() for file in sorted(output.iterdir())}
    return TaskResult(experiment, published.run_id, published.report_link, files)


def _resolve_experiment_name(store: Store, name: str) -> str:
    """Return `name`, numbered if it was deleted: MLflow reserves a deleted experiment's name."""

    def is_usable(name: str) -> bool:
        experiment = store.client.get_experiment_by_name(name)
        return experiment is None or experiment.lifecycle_stage == "active"

    return next(filter(is_usable, (f"{name}-{n}" if n > 1 else name for n in count(1))))


def _compare_uploads(
    task: ComparisonTask, directory: Path, setup: StudySetup
) -> PublishedComparison:
    option_uploads = {name: x for name, x in task.options.items() if isinstance(x, Upload)}
    paths = {upload: upload.save(directory) for upload in {*task.uploads, *option_uploads.values()}}
    values = {**task.options, **{name: paths[upload] for name, upload in option_uploads.items()}}
    values["sheet"] = {path: upload.sheet for upload, path in paths.items()}
    options = ComparisonOptions(**values)
    sources = [paths[upload] for upload in task.uploads]
    # The prefix is displayed only if a name is generic or duplicated.
    names = [f"upload {number}/{x.name}" for number, x in enumerate(task.uploads, start=1)]
    try:
        alignment = read_alignment(sources, options, display_names=names, needs_two=True)
    except MarsError as error:
        _replace_paths_with_upload_names(error, paths)
        raise
    report_columns = [*(options.by or ()), *(options.show or ())]
    columns = read_metadata(alignment, sources, options, options.data, report_columns)
    predictions = build_predictions(alignment, columns, options)
    predictions = replace_contact_ids(predictions, options.id_column)
    # Compare before logging, so that an error leaves nothing in the store.
    comparison = compare_predictions(predictions, **get_values(options, TaskOptions, ReportOptions))
    store = setup.store
    run_ids = import_predictions(
        store,
        predictions,
        experiment=setup.experiment,
        positive=options.positive,
        report_progress=setup.report_progress,
    )
    runs = store.read_concurrently(lambda run_id: get_classifier(store, run_id), run_ids)
    comparison = replace(comparison, origins={run.name: run.run_id for run in runs})
    file = task.uploads[0].name if len(task.uploads) == 1 else None
    return publish_comparison(
        Destination(store, runs[0].experiment_id), Cohort(runs, comparison, file)
    )


def _replace_paths_with_upload_names(error: MarsError, paths: dict[Upload, Path]) -> None:
    """Replace the temporary paths in `error.fixes` with the names of the uploads."""
    names = {str(path): upload.name for upload, path in paths.items()}
    for fix in error.fixes:
        fix.options = {name: names.get(str(value), value) for name, value in fix.options.items()}


def _train_classifiers(
    task: TrainingTask, directory: Path, setup: StudySetup
) -> PublishedComparison:
    models = tuple(map(load_builtin_options, task.classifiers))
    upload = task.upload
    job = Job(
        upload.save(directory), models, display_name=upload.name, sheet=upload.sheet, **task.options
    )
    outcome = train(job, setup)
    if not outcome.published:
        reasons = "".join(f"\n{x.name}: {x.format_reason()}" for x in outcome.failures)
        raise MarsError(f"Fewer than two classifiers could be trained. Choose others.{reasons}")
    return outcome.published[0]


if __name__ == "__main__":
    with open_renderer():
        # Preload scikit-learn while idle, so that the first training task does not wait for it.
        import_module("mars_mlflow.workflows.train.trained_runs")
        serve_tasks(execute_task)
