"""Choose runs from the store and compare them, without writing anything or starting a browser."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mars_mlflow.data.alignment import Alignment, check_classifier_count
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.inference.sources import find_run_models
from mars_mlflow.io.metadata import join_metadata
from mars_mlflow.io.weight_roles import build_predictions, is_disabled
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import (
    ComparisonOptions,
    ExternalRunOptions,
    FileOptions,
    MetadataOptions,
    ReportOptions,
    RunOptions,
    TaskOptions,
    TimeOptions,
    WeightOptions,
)
from mars_mlflow.tracking.classifier_runs import (
    ClassifierRun,
    LoadedRun,
    LoadFailure,
    get_classifier,
    load_runs,
    search_classifiers,
)
from mars_mlflow.tracking.cohort_rules import RunSelection
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.digests import strip_weights_digest
from mars_mlflow.tracking.external_runs import list_table_names, search_external_runs
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort, align_runs, compare_loaded_runs
from mars_mlflow.workflows.comparing.metadata_source import MetadataSource, describe_source
from mars_mlflow.workflows.comparing.stored_folds import add_stored_folds
from mars_mlflow.workflows.outcome import ProgressCallback, ignore_progress

_UNMATCHED_REASON = "no other run has the same test rows, true labels, weights, groups and folds"
_NOT_JOINED_NOTE = "The metadata was not joined, because it does not match these test rows."


class RunRequest(ComparisonOptions, ExternalRunOptions, RunOptions):
    """See `compare_runs`."""

    experiment: str | Sequence[str] | None = field(default=None, kw_only=False)
    log: bool = True

    @property
    def experiments(self) -> Sequence[str]:
        return [self.experiment] if isinstance(self.experiment, str) else self.experiment or ()

    @property
    def is_latest_only(self) -> bool:
        return not (self.history or self.run_ids)

    @property
    def source(self) -> MetadataSource | None:
        options = get_values(self, FileOptions, WeightOptions, TimeOptions)
        return describe_source("data", self.data, **options)

    def join_metadata(self, alignment: Alignment) -> RowColumns:
        return join_metadata(alignment, self.data, **get_values(self, FileOptions))

    def build_predictions(
        self, alignment: Alignment, columns: RowColumns | None = None
    ) -> Predictions:
        """Build `alignment` with `columns`, which default to the joined `data`."""
        columns = columns or self.join_metadata(alignment)
        predictions = build_predictions(alignment, columns, self)
        options = get_values(self, WeightOptions)
        if self.source and columns.metadata is not None:
            options |= get_values(self, MetadataOptions, FileOptions)
        provenance = replace(predictions.provenance, data_options=options)
        return replace(predictions, provenance=provenance)


@dataclass(frozen=True)
class SelectedCohorts:
    experiment_id: str
    """The experiment to which results are logged."""
    cohorts: Sequence[Cohort]
    """One per test set, the most recently used first. Never empty."""
    left_out: tuple[LeftOut, ...]
    """Excluded runs that no comparison lists in its `left_out`."""
    superseded: Sequence[tuple[ClassifierRun, str]] = ()
    """See `RunSelection.superseded`."""


def select_cohorts(
    store: Store,
    request: RunRequest,
    report_progress: ProgressCallback = ignore_progress,
    names: Sequence[str] = (),
) -> SelectedCohorts:
    with translate_store_errors():
        experiment_id, selection = _select_runs(store, request)
        groups = _load_cohorts(store, experiment_id, selection, request, report_progress)
    cohorts, errors = [], []
    for members in groups:
        alignment = align_runs(members, common_rows=request.common_rows)
        options = request
        try:
            columns = request.join_metadata(alignment)
        except MarsError as error:  # Of several test sets, `data` need match only one.
            if not all(map(is_disabled, get_values(request, WeightOptions).values())):
                raise
            errors.append(error)
            columns = RowColumns(notes=(_NOT_JOINED_NOTE,))
            options = replace(request, by=(), show=(), time_column=None, period=None)
        columns = add_stored_folds(columns, alignment.ids, members)
        predictions = options.build_predictions(alignment, columns)
        left_out = selection.list_left_out(members[0].run.test_key if len(groups) > 1 else None)
        scoring = get_values(options, TaskOptions, ReportOptions) | {"names": names}
        cohorts.append(compare_loaded_runs(members, predictions, left_out=left_out, **scoring))
    if len(errors) == len(cohorts):
        raise errors[0]
    listed = {x for cohort in cohorts for x in cohort.comparison.left_out}
    others = tuple(x for x in selection.list_left_out() if x not in listed)
    return SelectedCohorts(experiment_id, cohorts, others, selection.superseded)


def _select_runs(store: Store, request: RunRequest) -> tuple[str, RunSelection]:
    """Return the id of the first experiment searched, and the selected runs."""
    experiments = [store.get_experiment(name, create=False) for name in request.experiments]
    experiment_ids = [experiment.experiment_id for experiment in experiments]
    if request.run_ids:
        if request.filter:
            raise MarsError(
                f"Pass either run ids or a filter, not both; got filter={request.filter!r}."
            )
        ids = dict.fromkeys(request.run_ids)
        selection = RunSelection(store.read_concurrently(lambda x: get_classifier(store, x), ids))
        first_experiment = store.get_experiment_by_id(selection.runs[0].experiment_id)
        experiment_ids = experiment_ids or [first_experiment.experiment_id]
    else:
        experiment_ids = experiment_ids or [store.get_experiment(create=False).experiment_id]
        selection = RunSelection(search_classifiers(store, experiment_ids))

    matching_ids = None
    if request.filter:
        matching_ids = {x.run_id for x in search_classifiers(store, experiment_ids, request.filter)}
    selection.apply_rules(latest_only=request.is_latest_only, matching_ids=matching_ids)
    if request.best_per_family and selection.runs:
        selection.keep_best_of_each_family(request.best_per_family)
    return experiment_ids[0], selection


def _load_cohorts(
    store: Store,
    experiment_id: str,
    selection: RunSelection,
    request: RunRequest,
    report_progress: ProgressCallback,
) -> list[list[LoadedRun]]:
    """Load the predictions, and group the readable runs into cohorts."""
    is_single_cohort = bool(request.run_ids or request.common_rows)

    def group_runs() -> list[list[ClassifierRun]]:
        by_test = selection.group_by_test()
        if not is_single_cohort:
            selection.drop_runs(lambda x: None if by_test[x.test_key][1:] else _UNMATCHED_REASON)
        candidates = [selection.runs] if is_single_cohort else by_test.values()
        if cohorts := [runs for runs in candidates if len(runs) > 1]:
            return cohorts
        raise _build_too_few_runs_error(selection, request, suggest_commands(store, experiment_id))

    check_classifier_count(max(map(len, group_runs())))
    report_progress(f"Reading {len(selection.runs):,} classifier runs from {store}")
    run_ids = [run.run_id for run in selection.runs]
    results = dict(zip(run_ids, load_runs(store, selection.runs), strict=True))
    failure_reasons = {key: x.reason for key, x in results.items() if isinstance(x, LoadFailure)}
    loaded = {key: x for key, x in results.items() if isinstance(x, LoadedRun)}
    selection.drop_runs(lambda run: failure_reasons.get(run.run_id))
    selection.runs = [member.run for member in loaded.values()]
    selection.drop_duplicates()  # Only now are the values of runs from 0.1.0 known.
    return [
        [loaded[run.run_id] for run in sorted(runs, key=lambda run: (run.name, run.last_used_ms))]
        for runs in group_runs()
    ]


def _build_too_few_runs_error(
    selection: RunSelection, request: RunRequest, suggestions: list[str | Fix]
) -> MarsError:
    dropped = selection.list_left_out()
    lines = [f"  {x.name}: {x.reason}" for x in dropped[:10]]
    lines += [f"  and {len(dropped) - 10:,} more"] if len(dropped) > 10 else []
    fix: list[str | Fix]
    unmatched_test_sets = [x.test_set for x, why in selection.dropped if why == _UNMATCHED_REASON]
    if len(set(unmatched_test_sets)) < len(unmatched_test_sets):
        fix = ["Train them on the same data with the same split."]
    elif len(set(map(strip_weights_digest, unmatched_test_sets))) < len(unmatched_test_sets):
        fix = [
            "Some differ only in their weights, counts, groups or miss costs. Log them with the "
            "same; if only some runs have any, ",
            Fix(common_rows=True),
            " to apply those to all.",
        ]
    elif len(unmatched_test_sets) > 1:
        fix = ["Give them the same test rows, or ", Fix(common_rows=True), " to use those shared."]
    elif request.filter:
        fix = ["Loosen the filter, or train or import more classifiers."]
    elif suggestions:
        fix = suggestions
    else:
        fix = ["Train or import more classifiers, or ", Fix(experiment=Placeholder("NAME")), "."]
    problem = "MARS needs two or more classifier runs on the same test rows, and there are fewer. "
    return MarsError(problem, *fix, "\n".join(["", "Left out:", *lines]) if lines else "")


def suggest_commands(store: Store, experiment_id: str) -> list[str | Fix]:
    """Return message parts that explain how to compare the external tables and models, if any."""
    runs = search_external_runs(store, [experiment_id], None)
    parts: list[str | Fix] = []
    if tables := Counter(name for run in runs for name in list_table_names(run)).most_common(1):
        name, count = tables[0]
        sentence = f'{count:,} other runs hold "{name}". If that has predictions, '
        parts += [sentence, Fix(table=name), ". "]
    if models := find_run_models(store.client, experiment_id, runs, include_orphans=True):
        experiment = shlex.quote(store.get_experiment_by_id(experiment_id).name)
        parts.append(
            f"The experiment has {len(models):,} logged models. To compare them on a table with "
            f"their features and the true labels, run:\n"
            f"  mars-mlflow evaluate holdout.csv --from={experiment}"
        )
    return parts
