"""Compare each job's set, then all runs of each test set, and log a summary."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from mars_mlflow.io.spreadsheet import write_csv
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import ReportOptions
from mars_mlflow.tracking.classifier_runs import ClassifierRun, LoadedRun
from mars_mlflow.tracking.cohort_rules import RunSelection
from mars_mlflow.tracking.comparison_runs import Destination, log_summary
from mars_mlflow.tracking.ui.stale_views import remove_stale_views
from mars_mlflow.tracking.ui.sweep_view import SweepView
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort, align_runs, compare_loaded_runs
from mars_mlflow.workflows.comparing.metadata_source import MetadataSource, describe_source
from mars_mlflow.workflows.outcome import ProgressCallback, PublishedComparison, WorkflowResult
from mars_mlflow.workflows.publishing import publish_comparison
from mars_mlflow.workflows.train.checking import CheckedJob
from mars_mlflow.workflows.train.job_metadata import join_job_metadata
from mars_mlflow.workflows.train.reuse_or_fit import Trainer
from mars_mlflow.workflows.train.sweep_tables import (
    ClassifierTables,
    SetResult,
    build_sets_table,
    compute_sweep_ranks,
)


@dataclass(frozen=True)
class StudyComparisons:
    destination: Destination
    trainer: Trainer
    report_progress: ProgressCallback

    def publish_job(self, checked: CheckedJob) -> WorkflowResult:
        failures = tuple(self.trainer.failures.values())
        cohort = self._build_cohort([checked])
        # Log the comparison to the project run only if no classifier failed.
        is_complete = cohort is not None and not failures
        to = self.destination if is_complete else replace(self.destination, project_run=None)
        source = _describe_dataset(checked)
        published = [publish_comparison(to, cohort, source=source)] if cohort else []
        remove_stale_views(to.store, to.experiment_id)
        if self.destination.project_run and not is_complete:
            self._log_summary("Training", published, {})
        view = published[0].view_link if published else None
        return WorkflowResult(tuple(published), failures=failures, view_link=view)

    def publish_sweep(self, jobs: Sequence[CheckedJob]) -> WorkflowResult:
        to = replace(self.destination, project_run=None)
        groups = self._group_by_split(jobs)
        results = [self._build_set_results(group) for group in groups]
        all_results = [result for group_results in results for result, _ in group_results]
        sweep_view, ranks = SweepView(to.store, to.experiment_id), compute_sweep_ranks(all_results)

        def publish_set(
            result: SetResult, cohort: Cohort, checked: CheckedJob, *, columns: bool
        ) -> PublishedComparison:
            source, tags = _describe_dataset(checked), sweep_view.tags
            published = publish_comparison(to, cohort, columns=columns, tags=tags, source=source)
            result.add_verdict(cohort.comparison)
            sweep_view.add(published.run_id, ranks[result])
            return published

        classifiers, published = ClassifierTables(), []
        for group, sets in zip(groups, results, strict=True):
            closing = self._build_cohort(group)
            if closing is None:
                continue
            self._add_classifiers(classifiers, group, closing)
            if len(sets) == 1 and self._get_runs([sets[0][1]]) == self._get_runs(group):
                published.append(publish_set(sets[0][0], closing, group[0], columns=True))
                continue
            for result, checked in sets:
                if cohort := self._build_cohort([checked]):
                    publish_set(result, cohort, checked, columns=False)
                    self.report_progress(f"  compared {cohort.title}")
            published.append(publish_comparison(to, closing, source=_describe_dataset(group[0])))

        tables = {"sets": build_sets_table(all_results)} if all_results else {}
        tables |= classifiers.build_tables()
        self._log_summary(f"Sweep of {len(jobs):,} jobs", published, tables)
        view = published[-1].view_link if published else None
        if all_results:
            view = sweep_view.save()
        remove_stale_views(to.store, to.experiment_id)
        failures = tuple(self.trainer.failures.values())
        return WorkflowResult(tuple(published), failures=failures, tables=tables, view_link=view)

    def _group_by_split(self, jobs: Sequence[CheckedJob]) -> list[list[CheckedJob]]:
        """Group the jobs whose classifiers are comparable."""
        groups = defaultdict(list)
        for checked in jobs:
            for run in self._get_runs([checked])[:1]:
                key = run.test_key, checked.job.split, run.positive, checked.job.budget
                groups[key].append(checked)
        return list(groups.values())

    def _build_set_results(self, jobs: Sequence[CheckedJob]) -> list[tuple[SetResult, CheckedJob]]:
        """Evaluate each distinct set, ignoring classifiers that failed."""
        sets = {frozenset(run.key for run in self._get_runs([x])): x for x in jobs}
        return [
            (SetResult.from_comparison(x, self._get_runs([x]), cohort.comparison), x)
            for x in sets.values()
            if (cohort := self._build_cohort([x]))
        ]

    def _add_classifiers(
        self, tables: ClassifierTables, jobs: Sequence[CheckedJob], closing: Cohort
    ) -> None:
        """Add rows per seed, since other seeds of a classifier would lower its ShineThrough."""
        by_seed = defaultdict(list)
        for checked in jobs:
            by_seed[checked.job.seed].append(checked)
        for same_seed in by_seed.values():
            seed_cohort = self._build_cohort(same_seed) if len(by_seed) > 1 else None
            tables.add(same_seed, seed_cohort or closing, self._get_runs(same_seed))

    def _build_cohort(self, jobs: Sequence[CheckedJob]) -> Cohort | None:
        """Compare the classifiers of `jobs`; return None if there are fewer than two."""
        selection = RunSelection(self._get_runs(jobs))
        selection.drop_duplicates()
        if len(selection.runs) < 2:
            return None
        failures = self.trainer.failures
        members, job = [self._loaded[run.key] for run in selection.runs], jobs[0].job
        alignment = align_runs(members)
        predictions = alignment.build(join_job_metadata(alignment.ids, jobs[0].problem, job))
        left_out = [failures[x] for x in _get_classifier_keys(jobs) if x in failures]
        left_out += selection.list_left_out()
        options = get_values(job, ReportOptions)
        return compare_loaded_runs(members, predictions, left_out=left_out, **options)

    def _get_runs(self, jobs: Sequence[CheckedJob]) -> list[ClassifierRun]:
        return [self._loaded[key].run for key in _get_classifier_keys(jobs) if key in self._loaded]

    @cached_property
    def _loaded(self) -> dict[str, LoadedRun]:
        """Runs by key. Runs on different rows or folds differ in `test`, even with equal labels."""
        members = self.trainer.members
        selection = RunSelection([member.run for member in members.values()])
        selection.assign_test_variants()
        return {run.key: replace(members[run.key], run=run) for run in selection.runs}

    def _log_summary(
        self, name: str, published: list[PublishedComparison], tables: dict[str, pd.DataFrame]
    ) -> None:
        names = dict.fromkeys(member.run.name for member in self.trainer.members.values())
        lines = [f"Classifier runs: {', '.join(names) or 'none'}."[:2000]]
        lines += [f"Missing {x.name}: {x.reason}" for x in self.trainer.failures.values()]
        with tempfile.TemporaryDirectory() as temp_directory:
            for subject, table in tables.items():
                write_csv(table, Path(temp_directory, f"{subject}.csv"))
            reports = [(x.title, x.report_link) for x in published]
            log_summary(self.destination, name, lines, reports, Path(temp_directory))


def _describe_dataset(checked: CheckedJob) -> MetadataSource | None:
    job = checked.job
    split = asdict(job.split) | {"path": job.split.path and Path(job.split.path).absolute()}
    return describe_source("training", job.dataset, split=split, **job.read_options)


def _get_classifier_keys(jobs: Sequence[CheckedJob]) -> list[str]:
    return list(dict.fromkeys(key for x in jobs if x.job.compare for key in x.classifiers))
