"""The classifier runs that a view may show: not deleted, and not trained on superseded data."""

from collections.abc import Hashable, Iterable, Sequence

from mars_mlflow.tracking.classifier_runs import CLASSIFIER_FILTER, ClassifierRun
from mars_mlflow.tracking.cohort_rules import RunSelection
from mars_mlflow.tracking.store import Store


def search_active_runs(store: Store, experiment_ids: Iterable[str]) -> list[ClassifierRun]:
    """Return the classifier runs that are not deleted, the least recently used first."""
    runs = map(ClassifierRun.from_run, store.search_runs(experiment_ids, CLASSIFIER_FILTER))
    return sorted(runs, key=lambda run: (run.last_used_ms, run.run_id))


def find_superseded_run_ids(
    runs: Sequence[ClassifierRun], active_runs: Sequence[ClassifierRun], *, since: int
) -> set[str]:
    """Return the ids of the `runs` whose data a training after `since` (ms) has replaced.

    Trainings before `since` do not count, so a view that explicitly mixes data versions stays.
    """
    trained_runs = (run for run in active_runs if run.data and not run.unusable_reason)
    later = {_get_data_key(run): run for run in trained_runs if run.last_used_ms > since}
    latest_first = sorted(later.values(), key=lambda run: -run.last_used_ms)

    def is_superseded(run: ClassifierRun) -> bool:
        # Dropping a column can move the split, and column digests compare only on equal rows.
        latest = next((x for x in latest_first if x.source == run.source), run)
        if _get_dropped_columns(latest) > _get_dropped_columns(run):
            return True
        selection = RunSelection([*latest_first, run])
        selection.assign_test_variants()
        selection.drop_earlier_data()
        return all(kept.run_id != run.run_id for kept in selection.runs)

    representatives = {_get_data_key(run): run for run in runs if run.data and later}
    superseded_keys = {key for key, run in representatives.items() if is_superseded(run)}
    return {run.run_id for run in runs if _get_data_key(run) in superseded_keys}


def _get_data_key(run: ClassifierRun) -> Hashable:
    return run.source, run.data, run.test_set, run.folds, run.columns, run.params.get("drop")


def _get_dropped_columns(run: ClassifierRun) -> set[str]:
    return set(run.params.get("drop", "").split(",")) - {""}
