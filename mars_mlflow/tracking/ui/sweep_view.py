"""The saved view of a sweep's sets: ranked as in sets.csv, with the settings that differ."""

import hashlib
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mlflow.entities import Experiment

from mars_mlflow.tracking import schema
from mars_mlflow.tracking.comparison_runs import read_cohort_run_ids
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.current_runs import find_superseded_run_ids, search_active_runs
from mars_mlflow.tracking.ui.saved_views import list_views, remove_view, save_view, update_view

_FILTER_PREFIX = f"tags.`{schema.SWEEP}` = "
_RANK = "sweep/rank"
_METRICS = ["union/recall", "union/false_positives", "union/precision", "verdict/gain_shown"]


@dataclass(frozen=True)
class SweepRank:
    """A set's rank in its sweep."""

    rank: int
    """Its row in sets.csv, which the comparisons of several seeds share."""
    mean_recall: float | None
    """The mean over those seeds, or None for a single seed."""
    settings: Mapping[str, str]
    """The settings that vary between sets."""


class SweepView:
    def __init__(self, store: Store, experiment_id: str) -> None:
        self._store, self._experiment_id = store, experiment_id
        self.tags = {schema.SWEEP: uuid.uuid4().hex}
        """The tags for the comparison run of each set."""
        self._has_means = False
        self._params: set[str] = set()

    def add(self, run_id: str, sweep_rank: SweepRank) -> None:
        # A view sorts by one column, and the ranking goes by several, so the rank is logged.
        metrics: dict[str, float] = {_RANK: sweep_rank.rank}
        if sweep_rank.mean_recall is not None:
            metrics["sweep/mean_recall"] = sweep_rank.mean_recall
            self._has_means = True
        self._store.log_batch(run_id, metrics=metrics, params=sweep_rank.settings)
        self._params.update(sweep_rank.settings)

    def save(self) -> str:
        """Save the view and return its link."""
        metric_names = ["sweep/mean_recall", *_METRICS] if self._has_means else _METRICS
        recall, *others = (f"metrics.`{key}`" for key in metric_names)
        # The screen is narrow, and a run's name has its models' settings already.
        keys = sorted(self._params, key=lambda key: (key.startswith("models."), key))
        rank = f"metrics.`{_RANK}`"
        runs = search_active_runs(self._store, [self._experiment_id])
        return save_view(
            self._store,
            self._experiment_id,
            key="sweep",
            name="MARS: sets of the latest sweep",
            columns=[recall, *(f"params.`{key}`" for key in keys), *others, rank],
            filter=f"{_FILTER_PREFIX}'{self.tags[schema.SWEEP]}'",
            name_width=340,
            order_by=rank,
            ascending=True,
            mars_state={"runs": _compute_digest([run.run_id for run in runs])},
        )


def update_sweep_view(store: Store, experiment: Experiment) -> None:
    """Show only the sets whose classifier runs are all current, and remove an empty view."""
    view = next((x for x in list_views(experiment) if x.filter.startswith(_FILTER_PREFIX)), None)
    if view is None:
        return
    runs = search_active_runs(store, [view.experiment_id])
    current_ids = {run.run_id for run in runs}
    current_ids -= find_superseded_run_ids(runs, runs, since=view.saved_ms)
    if (digest := _compute_digest(current_ids)) == view.mars_state.get("runs"):
        return
    sweep_id = view.filter.removeprefix(_FILTER_PREFIX).strip("'")
    sets = list(store.search_runs([view.experiment_id], f"tags.{schema.SWEEP} LIKE '{sweep_id}%'"))
    member_ids = store.read_concurrently(lambda run: read_cohort_run_ids(store, run), sets)
    ranks = [run.data.metrics.get(_RANK) for run in sets]
    # The seeds of one set share a rank and a mean, so they leave the view together.
    stale_ranks = {x for x, ids in zip(ranks, member_ids, strict=True) if not ids <= current_ids}
    for run, rank in zip(sets, ranks, strict=True):
        value = f"{sweep_id} stale" if rank in stale_ranks else sweep_id
        if run.data.tags[schema.SWEEP] != value:
            store.log_batch(run.info.run_id, tags={schema.SWEEP: value})
    if stale_ranks.issuperset(ranks):
        remove_view(store, view)
    else:
        update_view(store, view, mars={"runs": digest})


def _compute_digest(run_ids: Collection[str]) -> str:
    """Hash `run_ids`, so that the sets are read only after the classifier runs have changed."""
    return hashlib.sha256(" ".join(sorted(run_ids)).encode()).hexdigest()[:16]
