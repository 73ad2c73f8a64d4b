"""The rules that group runs into cohorts, with a reason for each excluded run."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.hashing import hash_repr
from mars_mlflow.runtime.labels import to_label_key
from mars_mlflow.tracking.classifier_runs import DELETED_REASON, ClassifierRun

# The params that distinguish runs of the same name, the most informative first.
_DISTINGUISHING_PARAMS = ("dataset", "target", "drop", "keep", "split.kind", "split.seed", "seed")


@dataclass
class RunSelection:
    """Runs, the most recently used first, filtered by one rule at a time."""

    runs: list[ClassifierRun]
    dropped: list[tuple[ClassifierRun, str]] = field(default_factory=list)
    superseded: list[tuple[ClassifierRun, str]] = field(default_factory=list)
    """Those of `dropped` for which a later model of the same name failed."""

    def apply_rules(
        self, *, latest_only: bool, matching_ids: Collection[str] | None = None
    ) -> None:
        """Apply the default rules. `matching_ids` are the runs that match the user's filter."""
        unfinished = [
            x for x in self.runs if not x.is_finished and x.unusable_reason != DELETED_REASON
        ]
        self.drop_runs(lambda run: run.unusable_reason)
        self.assign_test_variants()
        if latest_only:  # Before the filter, which might match only runs with target leakage.
            self.drop_earlier_data()
        if matching_ids is not None:
            self.restrict_to(matching_ids)
        self.assign_test_variants()  # Again: a run's representative may have been dropped.
        if latest_only:
            self.keep_latest_of_each_name()
            self.drop_superseded(unfinished)
        self.drop_duplicates()

    def assign_test_variants(self) -> None:
        """Separate the runs that share ids and labels but differ in folds or feature values.

        A run that records neither joins the most recently used compatible run.
        """
        representatives: dict[str, list[ClassifierRun]] = defaultdict(list)
        variants = {}
        for run in sorted(self.runs, key=lambda x: (not x.folds, not x.columns, not x.texts)):
            candidates = representatives[run.test_set]
            match = next((x for x in candidates if not find_test_difference(x, run)), run)
            if match is run:
                candidates.append(run)
            digests = match.folds, sorted(match.columns), sorted(match.texts.items())
            variants[run.run_id] = hash_repr(digests, 8)
        self.runs = [
            replace(run, variant=variants[run.run_id] if representatives[run.test_set][1:] else "")
            for run in self.runs
        ]

    def drop_runs(self, reason: Callable[[ClassifierRun], str | None]) -> None:
        reasons = [(run, reason(run)) for run in self.runs]
        self.dropped += [(run, drop_reason) for run, drop_reason in reasons if drop_reason]
        self.runs = [run for run, drop_reason in reasons if not drop_reason]

    def keep_first(self, identity: Callable[[ClassifierRun], Hashable], reason: str) -> None:
        first: dict[Hashable, ClassifierRun] = {}

        def get_duplicate_reason(run: ClassifierRun) -> str | None:
            kept = first.setdefault(identity(run), run)
            return None if kept is run else f"{reason} (run {kept.run_id[:8]})"

        self.drop_runs(get_duplicate_reason)

    def drop_duplicates(self) -> None:
        """Drop repeated classifiers, which would reduce each other's ShineThrough to zero."""
        self.keep_first(lambda run: run.key, "the same classifier is there already")
        reason = "the same classifier with the same predictions is there already"
        # A trained run takes precedence over its re-imported export: it has the model and folds.
        trained = {get_model_key(x): f"{reason} (run {x.run_id[:8]})" for x in self.runs if x.data}
        self.drop_runs(lambda run: None if run.data else trained.get(get_model_key(run)))
        self.keep_first(lambda run: (run.test_key, get_model_key(run)), reason)
        self.keep_first(lambda run: (run.test_key, run.name, run.values or run.checksum), reason)

    def drop_earlier_data(self) -> None:
        """Drop the trained runs whose data has a more recent version."""
        # An edit keeps the source but can change the split; a renamed copy does the reverse.
        self._drop_earlier_data(lambda run: run.source)
        self._drop_earlier_data(lambda run: run.test_key)
        # `drop=` is equivalent to removing the column from the file.
        latest = {x.test_key: x.columns for x in reversed(self.runs) if x.data and x.columns}
        reason = "it uses a column that the latest training left out"
        self.drop_runs(
            lambda x: reason if x.data and x.columns > latest.get(x.test_key, x.columns) else None
        )

    def _drop_earlier_data(self, scope: Callable[[ClassifierRun], Hashable]) -> None:
        latest = {scope(run): run.data for run in reversed(self.runs) if run.data}
        reason = "it was trained on an earlier content of the data"
        self.drop_runs(lambda run: reason if run.data and run.data != latest[scope(run)] else None)

    def keep_latest_of_each_name(self) -> None:
        self.keep_first(
            lambda run: (run.test_key, run.name, None if run.data else run.user),
            "a run of that name was used more recently",
        )

    def drop_superseded(self, unfinished_runs: Sequence[ClassifierRun]) -> None:
        """Drop each run after which another model of its name failed or was interrupted."""
        dropped_count = len(self.dropped)
        self.drop_runs(lambda run: _get_superseded_reason(run, unfinished_runs, self.runs))
        self.superseded = self.dropped[dropped_count:]

    def restrict_to(self, run_ids: Collection[str]) -> None:
        """Remove all other runs, without recording a reason."""
        self.runs = [run for run in self.runs if run.run_id in run_ids]
        self.dropped = [(run, reason) for run, reason in self.dropped if run.run_id in run_ids]

    def keep_best_of_each_family(self, metric: str) -> None:
        if not any(metric in run.metrics for run in self.runs):
            metric_names = sorted({key for run in self.runs for key in run.metrics})
            choices = quote_names(metric_names, 20)
            raise MarsError(
                f'best_per_family="{metric}" is no metric of any run. Choose from {choices}.'
            )
        recency = {run.run_id: index for index, run in enumerate(self.runs)}

        def get_sort_key(run: ClassifierRun) -> float:
            value = run.metrics.get(metric, math.nan)
            return math.inf if math.isnan(value) else -value

        self.runs.sort(key=get_sort_key)
        reason = f"its family has a run with the best {metric}"
        self.keep_first(lambda run: (run.test_key, run.family), reason)
        self.runs.sort(key=lambda run: recency[run.run_id])

    def group_by_test(self) -> dict[str, list[ClassifierRun]]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[run.test_key].append(run)
        return dict(groups)

    def list_left_out(self, test_key: str | None = None) -> list[LeftOut]:
        """Return the dropped runs: all of them, or those with `test_key`."""
        return [
            LeftOut(f"{run.name} (run {run.run_id[:8]})", reason)
            for run, reason in self.dropped
            if test_key in (None, run.test_key)
        ]


def _get_superseded_reason(
    run: ClassifierRun,
    unfinished_runs: Sequence[ClassifierRun],
    usable_runs: Sequence[ClassifierRun],
) -> str | None:
    """Return why `run` is outdated, if a later evaluation of its name did not finish."""
    for other in unfinished_runs:
        # Each version has its own name, so an alias or a stage applies until it next succeeds.
        has_same_name = other.name == run.name or (
            other.requested_name == run.requested_name
            and not any(
                x.requested_name == other.requested_name and x.last_used_ms > other.last_used_ms
                for x in usable_runs
            )
        )
        is_later = has_same_name and other.last_used_ms >= run.last_used_ms
        # A version in the registry is immutable; a directory or a run's artifact is not.
        is_same_version = other.model_uri == run.model_uri and "models:/" in (run.model_uri or "")
        is_evaluated = other.is_evaluated or run.is_evaluated
        if is_later and is_evaluated and not is_same_version:
            return f"a later model of that name (run {other.run_id[:8]}) has no predictions"
    return None


def find_test_difference(run: ClassifierRun, other: ClassifierRun) -> str | None:
    """Return "test rows" or "folds" if two runs with equal ids and labels differ in them."""
    is_same_data = run.data and run.data == other.data
    # Require half: a row number or a copy of the label also matches in unrelated tables.
    min_shared_count = min(len(run.columns), len(other.columns)) / 2
    if not is_same_data and len(run.columns & other.columns) < min_shared_count:
        return "test rows"
    text_columns = run.texts.keys() & other.texts.keys()
    if text_columns and all(run.texts[x] != other.texts[x] for x in text_columns):
        return "test rows"
    if run.folds and other.folds and run.folds != other.folds:
        return "folds"
    return None


def get_model_key(run: ClassifierRun) -> Hashable:
    """Return a key that ignores seeds and params that change no prediction or score."""
    return run.family, run.values or run.checksum


def get_common_positive(runs: Sequence[ClassifierRun]) -> str | None:
    """Return the positive class that all `runs` were logged with, or None for multiclass."""
    examples = {run.positive and to_label_key(run.positive): run for run in runs}
    if len(examples) > 1:
        descriptions = " and ".join(
            f'"{run.name}" has ' + (f'"{run.positive}"' if run.positive else "none")
            for run in examples.values()
        )
        raise MarsError(
            f"The runs disagree on the positive class: {descriptions}. To choose, ",
            Fix(positive=Placeholder("LABEL")),
            ".",
        )
    return runs[0].positive


def build_distinct_names(runs: Sequence[ClassifierRun]) -> list[str]:
    """Return each run's name, qualified where names repeat: `rf [seed=1]`."""
    same_name_runs = defaultdict(list)
    for run in runs:
        same_name_runs[run.name].append(run)
    names = [_build_qualified_name(run, same_name_runs[run.name]) for run in runs]
    name_counts = Counter(names)
    return [
        name if name_counts[name] == 1 else f"{name} [run {run.run_id[:8]}]"
        for name, run in zip(names, runs, strict=True)
    ]


def _build_qualified_name(run: ClassifierRun, same_name_runs: Sequence[ClassifierRun]) -> str:
    def has_other_value(key: str) -> bool:
        # An absent param means "not set" on a trained run, but "unknown" on an imported one.
        comparable_runs = (x for x in same_name_runs if x.data or key in x.params)
        return any(x.params.get(key) != run.params[key] for x in comparable_runs)

    keys = (key for key in _DISTINGUISHING_PARAMS if key in run.params and has_other_value(key))
    qualifiers = [f"{key}={run.params[key]}" for key in keys]
    if not qualifiers and len({other.user for other in same_name_runs}) > 1:
        qualifiers = [run.user]
    return f"{run.name} [{', '.join(qualifiers)}]" if qualifiers else run.name
