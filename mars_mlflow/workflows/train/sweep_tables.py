"""A sweep's tables of classifiers, pairs and sets, averaged over `seed` and `split.seed`.

Sets are ranked by their union, since ShineThrough is not comparable across cohorts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.cohort_rules import build_distinct_names, get_model_key
from mars_mlflow.tracking.ui.sweep_view import SweepRank
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort
from mars_mlflow.workflows.train.checking import CheckedJob

_WEIGHT_OPTIONS = ["weight_column", "count_column", "group_column"]
_READ_OPTIONS = ["sheet", "id_column", "drop", "keep", *_WEIGHT_OPTIONS]
_SETTING_COLUMNS = ["dataset", *_READ_OPTIONS, "target", "positive", "split", "budget"]
_REPEATS = {"split_seed": "splits", "seed": "seeds"}
_MARS_SCORES = ["shinethrough", "occlusion"]
_CLASSIFIER_METRICS = ["accuracy", "precision", "recall", "f1", "roc_auc", *_MARS_SCORES]
_PAIR_METRICS = [*_MARS_SCORES, "recall", "false_positives"]
_SET_KEYS = [*_SETTING_COLUMNS, "set"]
# Sets with other columns dropped share the same task, so they are ranked against each other.
_ASCENDING = {key: True for key in _SETTING_COLUMNS if key != "drop"}
_ASCENDING |= {"recall": False, "false_positives": True}


class ClassifierTables:
    """Accumulates classifiers.csv and pairs.csv without retaining the comparisons."""

    def __init__(self) -> None:
        self._classifiers: list[pd.DataFrame] = []
        self._pairs: list[pd.DataFrame] = []

    def add(
        self, jobs: Sequence[CheckedJob], cohort: Cohort, runs: Sequence[ClassifierRun]
    ) -> None:
        """Add a row for each of `runs`, under a name that is the same for every seed.

        Runs with identical predictions share the metrics of the one that `cohort` retains.
        """
        context = _get_job_settings(jobs[0], runs)
        if len({checked.job.dataset for checked in jobs}) > 1:  # The names identify the dataset.
            context["dataset"] = ""
        comparison = cohort.comparison
        members = dict(zip(map(get_model_key, cohort.runs), comparison.names, strict=True))
        names = pd.Series(build_distinct_names(runs), [members[get_model_key(x)] for x in runs])

        singles = comparison.summary.loc[names.index, _CLASSIFIER_METRICS].reset_index(drop=True)
        self._classifiers.append(singles.assign(classifier=names.to_numpy(), **context))
        unique_names = names[~names.index.duplicated()]
        pairs = comparison.pairs[["first", "second"]].apply(lambda column: column.map(unique_names))
        self._pairs.append(pairs.dropna().join(comparison.pairs[_PAIR_METRICS]).assign(**context))

    def build_tables(self) -> dict[str, pd.DataFrame]:
        if not self._classifiers:
            return {}
        tables = {
            "classifiers": _aggregate_over_seeds(pd.concat(self._classifiers), ["classifier"]),
            "pairs": _aggregate_over_seeds(pd.concat(self._pairs), ["first", "second"]),
        }
        return {
            name: _drop_constant_settings(table) for name, table in tables.items() if len(table)
        }


def _get_job_settings(checked: CheckedJob, runs: Sequence[ClassifierRun]) -> dict[str, Any]:
    """Return the job's task settings and seeds."""
    data, split = checked.problem.dataset, checked.job.split
    settings = (f"{value}" for key, value in split.settings.items() if key != "seed")
    reading = {key: {run.params.get(key, "") for run in runs} for key in _READ_OPTIONS}
    return {
        "dataset": str(checked.job.dataset),
        **{key: values.pop() if len(values) == 1 else "" for key, values in reading.items()},
        "target": data.target,
        "positive": data.positive or "",
        "split": " ".join(settings),
        "budget": str(checked.job.budget or ""),
        "split_seed": split.seed,
        "seed": checked.job.seed,
    }


def _aggregate_over_seeds(frame: pd.DataFrame, subject: list[str]) -> pd.DataFrame:
    """Average each metric over the seeds, adding its standard deviation if there are several."""
    keys = [*_SETTING_COLUMNS, *subject]
    metrics = [column for column in frame if column not in (*keys, *_REPEATS)]
    grouped = frame.astype(dict.fromkeys(metrics, float)).groupby(keys, sort=False)
    table = grouped[metrics].mean()
    counts = grouped[list(_REPEATS)].nunique().rename(columns=_REPEATS)
    counts = counts.loc[:, counts.max() > 1]
    if len(counts.columns):
        table = table.join(grouped[metrics].std().add_suffix("_sd"))
        table = counts.join(table[[x for metric in metrics for x in (metric, f"{metric}_sd")]])
    return table.reset_index()


def _drop_constant_settings(table: pd.DataFrame) -> pd.DataFrame:
    """Drop empty columns, and settings that are equal in all rows."""
    table = table.assign(dataset=_shorten_paths(table["dataset"]))
    shared = [column for column in _SETTING_COLUMNS if table[column].nunique() == 1]
    return table.drop(columns=shared).dropna(axis="columns", how="all")


def _shorten_paths(paths: pd.Series) -> pd.Series:
    """Return the file names of `paths`, or the full paths if the names collide."""
    names = paths.map(lambda path: Path(path).name)
    return names if names.nunique() == paths.nunique() else paths


@dataclass(eq=False)
class SetResult:
    """The metrics of one set and seed. No predictions, so that thousands fit in memory."""

    row: dict[str, Any]
    settings: dict[str, str]
    model_settings: dict[str, str]

    @classmethod
    def from_comparison(
        cls, checked: CheckedJob, runs: Sequence[ClassifierRun], comparison: Comparison
    ) -> SetResult:
        union = comparison.group(*comparison.names)
        row = _get_job_settings(checked, runs) | {
            "set": " + ".join(build_distinct_names(runs)),
            "recall": union.recall,
            "false_positives": union.false_positives,
            "precision": union.precision,
        }
        # From the runs' params, in which secrets are masked already.
        params = runs[0].params
        settings = {x: params[x] for x in params if not x.startswith(("model.", "classifier"))}
        settings |= {key: str(row[key]) for key in ("dataset", "budget")}
        model_settings = {
            f"models.{run.family}.{key.removeprefix('model.')}": value
            for run in runs
            for key, value in run.params.items()
            if key.startswith("model.") and not key.endswith("random_state")
        }
        return cls(row, settings, model_settings)

    def add_verdict(self, comparison: Comparison) -> None:
        """Add `gain_shown`, which is slow to compute and not needed for ranking."""
        if comparison.verdict:
            self.row["gain_shown"] = float(comparison.verdict.gain_shown)


def build_sets_table(results: Sequence[SetResult]) -> pd.DataFrame:
    return _drop_constant_settings(_rank_sets(results))


def compute_sweep_ranks(results: Sequence[SetResult]) -> dict[SetResult, SweepRank]:
    if not results:
        return {}
    ranked = _rank_sets(results)
    index_by_key = {
        key: index for index, key in enumerate(ranked[_SET_KEYS].itertuples(index=False))
    }
    ranks = {}
    for result, settings in zip(results, _find_differing_settings(results), strict=True):
        index = index_by_key[tuple(result.row[key] for key in _SET_KEYS)]
        mean = float(ranked["recall"][index]) if "recall_sd" in ranked else None
        ranks[result] = SweepRank(index + 1, mean, settings)
    return ranks


def _rank_sets(results: Sequence[SetResult]) -> pd.DataFrame:
    table = _aggregate_over_seeds(pd.DataFrame([result.row for result in results]), ["set"])
    keys, ascending = list(_ASCENDING), list(_ASCENDING.values())
    return table.sort_values(keys, ascending=ascending, kind="stable", ignore_index=True)


def _find_differing_settings(results: Sequence[SetResult]) -> list[dict[str, str]]:
    """Return the settings that vary, ignoring a model's parameters in sets that lack it."""
    settings = pd.DataFrame([result.settings for result in results]).fillna("")
    settings["dataset"] = _shorten_paths(settings["dataset"])
    settings = settings.join(pd.DataFrame([result.model_settings for result in results]))
    differing = settings.loc[:, settings.nunique() > 1]
    return [{str(k): x for k, x in row.dropna().items() if x} for _, row in differing.iterrows()]
