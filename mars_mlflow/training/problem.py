"""A data set and its split, shared by all classifiers of a job."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from pprint import pformat
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.groups import detect_groups
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.testset import NO_GROUPS, RowColumns, TestSet
from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.dataset import Dataset, read_dataset
from mars_mlflow.io.datasets.external_test_set import read_test_file
from mars_mlflow.io.datasets.weight_columns import WeightColumns
from mars_mlflow.runtime.labels import sort_labels
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.job import Job, SplitOptions
from mars_mlflow.training.splits import (
    Fold,
    build_fold,
    extend_duplicates,
    find_duplicates,
    group_by_shared_ids,
    make_folds,
)


@dataclass(frozen=True, eq=False)
class Problem:
    dataset: Dataset
    source: Path
    split: SplitOptions
    features: pd.DataFrame
    """The data set's rows, then those of any test file. The next four fields are parallel."""
    labels: pd.Categorical
    weights: WeightColumns
    shared_ids: pd.DataFrame
    duplicate_ids: Indices
    folds: tuple[Fold, ...]
    test_ids: pd.Index
    """The ids of the test rows, concatenated in fold order."""
    data_hash: str
    read_options: Mapping[str, Any]
    """The job's options for reading the table."""

    def __post_init__(self) -> None:
        for fold in self.folds:
            if not len(fold.test) or len(np.unique(self.labels.codes[fold.train])) < 2:
                fix = "Add rows, or choose another split."
                if self._excluded_row_count > len(fold.train):
                    fix = (
                        "The others are duplicates of test rows. If duplicates are expected, pass "
                        "split.keep_copies=true."
                    )
                raise MarsError(
                    f"{self.dataset.name}: split={self.split.kind} leaves {len(fold.test):,} test "
                    f"rows and {len(fold.train):,} training rows, which must hold two classes or "
                    f"more. {fix}"
                )
            if self.weights and not self._multiply_weights(fold.train).any():
                raise self._build_zero_weight_error("training")
        if self.weights and not self._multiply_weights(self.test_indices).any():
            raise self._build_zero_weight_error("test")
        positive = self.dataset.positive
        if positive is not None and not (self.labels[self.test_indices] == positive).any():
            raise MarsError(
                f'{self.dataset.name}: split={self.split.kind} leaves no "{positive}" among the '
                "test rows, so there are no positives. Try split=cv, or add such rows."
            )

    @property
    def test_indices(self) -> Indices:
        return np.concatenate([fold.test for fold in self.folds])

    def select_weights(self, rows: Indices) -> RowColumns:
        """Return the sample weights and counts of `rows`."""
        values = {option: x.iloc[rows] for option, x in self.weights.items()}
        weights, counts = values.get("weight_column"), values.get("count_column")
        return RowColumns(sample_weight=weights, counts=counts)

    def compute_fit_weights(self, rows: Indices) -> NDArray[np.float64] | None:
        """Return the weights to fit `rows` with, or None if the training file has none.

        They sum to the number of rows, counting repeats, so that the scale of the sample weights
        does not change the strength of regularization.
        """
        if not self.dataset.weights:
            return None
        weights, counts = self._multiply_weights(rows), self.weights.get("count_column")
        if "weight_column" not in self.dataset.weights:
            return weights
        row_count = len(rows) if counts is None else counts.iloc[rows].sum()
        # Single precision removes the division's rounding error, which could break a tree's ties.
        return (weights / weights.sum() * row_count).astype(np.float32).astype(np.float64)

    def _multiply_weights(self, rows: Indices) -> NDArray[np.float64]:
        return np.prod([x.to_numpy(np.float64)[rows] for x in self.weights.values()], axis=0)

    def _build_zero_weight_error(self, side: str) -> MarsError:
        names = quote_names(str(x.name) for x in self.weights.values())
        return MarsError(
            f"{self.dataset.name}: split={self.split.kind} leaves only {side} rows with a weight "
            f"of 0 in {names}. Remove such rows, or choose another split."
        )

    @property
    def test_set(self) -> TestSet:
        """The test rows, with their weights and without groups."""
        rows = self.test_indices
        return TestSet.build(self.test_ids, self.labels.codes[rows], self.select_weights(rows))

    @cached_property
    def test_groups(self) -> pd.Series | Literal[False] | None:
        """The group of each test row; False if detection is off, None if it finds no groups."""
        data, rows = self.dataset, self.test_indices
        if data.group_column is not None:
            return data.group_column != NO_GROUPS and self.shared_ids[data.group_column].iloc[rows]
        known = dict(self.shared_ids.items())
        if self.split.kind != "time":
            known |= data.split_columns.items()
        groups = detect_groups(self.features.assign(**known).iloc[rows], known)
        return groups and pd.Series(groups.codes, name=groups.column)

    @property
    def _excluded_row_count(self) -> int:
        """The maximum number of rows that a fold uses for neither training nor testing."""
        return len(self.labels) - min(len(fold.train) + len(fold.test) for fold in self.folds)

    def compute_key(self, classifier: Classifier) -> str:
        """Compute the reuse key. Equal keys imply equal models."""
        # The column order matters only without preprocessing.
        order = None if classifier.preprocess else list(self.features)
        model = classifier.name, classifier.options.config, classifier.environment, classifier.seed
        code = (classifier.provenance.requirements, classifier.provenance.source_digest)
        components = (self._digest, order, model, code)
        return hashlib.sha256(pformat(components, sort_dicts=True).encode()).hexdigest()[:32]

    @cached_property
    def _digest(self) -> str:
        data = self.dataset
        components = (self.data_hash, data.target, data.positive, data.id_column, self.split.kind)
        digest = hashlib.sha256(repr((components, sorted(data.formats.items()))).encode())
        # The values of these columns are in `data_hash`, but their roles are not.
        roles = {option: x.name for option, x in self.weights.items()}
        if (groups := self.test_groups) is not None:
            roles["group_column"] = NO_GROUPS if groups is False else groups.name
        if roles:
            digest.update(repr(roles).encode())
        for fold in self.folds:
            digest.update(b"|%b|%b" % (fold.train.tobytes(), fold.test.tobytes()))
        return digest.hexdigest()

    @property
    def choices(self) -> list[str]:
        """The inferred settings, one line each."""
        return [*self.dataset.choices, self._describe_split()]

    @property
    def role_summary(self) -> str:
        """The target, the id column and the split, as a note for the report."""
        data = self.dataset
        ids = f'"{data.id_column}"' if data.id_column else "the row's position"
        split = self._split_description
        return f'Took "{data.target}" as the target; {ids} as the id. Split: {split}.'

    @property
    def _split_description(self) -> str:
        description = {
            "holdout": "stratified holdout",
            "random": "plain random",
            "cv": f"{len(self.folds)}-fold cross-validation",
            "group": "groups",
            "time": "latest rows",
            "file": f"tested on {Path(self.split.path or '').name}",
        }[self.split.kind] + (f' by "{self.split.column}"' if self.split.column else "")
        has_seed = "seed" in self.split.settings
        return f"{description}, seed {self.split.seed}" if has_seed else description

    def _describe_split(self) -> str:
        fold, kind, description = self.folds[0], self.split.kind, self._split_description
        sizes = f"{len(fold.train):,} training and {len(fold.test):,} test rows"
        parts = [description, f"all {len(self.test_ids):,} rows tested" if kind == "cv" else sizes]
        leaked_count = sum(
            np.isin(self.duplicate_ids[x.test], self.duplicate_ids[x.train]).sum()
            for x in self.folds
        )
        if self._excluded_row_count:
            has_groups = _has_group_column(self.dataset)
            rows = "duplicates or group members" if has_groups else "duplicates"
            parts.append(
                f"{'up to ' if kind == 'cv' else ''}{self._excluded_row_count:,} {rows} of "
                "test rows left out of training (split.keep_copies=true keeps them)"
            )
        elif leaked_count:
            parts.append(f"{leaked_count:,} test rows have a duplicate among the training rows")
        elif duplicate_count := len(self.duplicate_ids) - len(np.unique(self.duplicate_ids)):
            parts.append(f"repeated rows stay with their originals ({duplicate_count:,})")
        return "Split: " + "; ".join([*parts, *self._describe_shared_ids()])

    def _describe_shared_ids(self) -> list[str]:
        ids = self.shared_ids
        if ids.empty or (self.split.kind == "file" and not _has_group_column(self.dataset)):
            return []
        shared_count = 0
        for fold in self.folds:
            train, test = ids.iloc[fold.train], ids.iloc[fold.test]
            shared_count += np.any([test[x].isin(train[x].dropna()) for x in ids], axis=0).sum()
        if shared_count:
            return [f"{shared_count:,} test rows share {quote_names(ids)} with a training row"]
        return [f"rows that share {quote_names(ids)} stay on one side"]

    def split_for_validation(self) -> Problem:
        """Split the training rows again, with the same options, into training and validation."""
        if self.split.kind == "cv":
            raise MarsError(
                "With split=cv every row is a test row, so an objective would be tuned on them. "
                "Tune with split=holdout or split=group."
            )
        rows = self.folds[0].train
        split = SplitOptions(seed=self.split.seed) if self.split.kind == "file" else self.split
        duplicate_ids = self.duplicate_ids[: len(self.dataset.labels)]
        column = _get_split_column(self.dataset, split, duplicate_ids)
        column = None if column is None else column.iloc[rows]
        (inner,) = make_folds(split, self.labels.codes[rows], self.duplicate_ids[rows], column)
        fold = Fold(rows[inner.train], rows[inner.test])
        return replace(self, folds=(fold,), test_ids=pd.Index(fold.test))


class ProblemReader:
    """A cache that reads and splits each data set once, for any number of jobs."""

    def __init__(self) -> None:
        self._tables: dict[object, tuple[Dataset, Indices]] = {}
        self._problems: dict[object, Problem] = {}

    def read(self, job: Job) -> Problem:
        by_time = job.split.kind == "time"
        table = (job.dataset, *job.read_options.items(), job.split.column, by_time)
        if table not in self._tables:
            data = read_dataset(
                job.dataset,
                **job.read_options,
                display_name=job.display_name,
                split_columns=[job.split.column] if job.split.column else [],
                by_time=by_time,
            )
            self._tables[table] = data, find_duplicates(data.features)
        if (table, job.split) not in self._problems:
            self._problems[table, job.split] = _build_problem(job, *self._tables[table])
        return self._problems[table, job.split]


def _build_problem(job: Job, data: Dataset, duplicate_ids: Indices) -> Problem:
    features, labels, data_hash = data.features, data.labels, data.content_hash
    weights, shared_ids = data.weights, data.shared_ids
    if job.split.path:
        test = read_test_file(
            job.split.path, data, id_column=job.id_column, encoding=job.encoding, drop=job.drop
        )
        data = replace(data, formats=test.formats, choices=data.choices + test.choices)
        features = pd.concat([data.features, test.features], ignore_index=True)
        labels = pd.api.types.union_categoricals([data.labels, test.labels])
        labels = labels.reorder_categories(sort_labels(labels.categories))
        weights = _concatenate_weights(data, test)
        shared_ids = pd.concat([data.shared_ids, test.shared_ids], ignore_index=True)
        duplicate_ids = find_duplicates(features)
        if _has_group_column(data):
            duplicate_ids = extend_duplicates(shared_ids, duplicate_ids)
        is_test = np.arange(len(features)) >= len(data.features)
        folds = [build_fold(is_test, duplicate_ids, job.split)]
        test_ids = test.ids
        data_hash = hashlib.sha256((data_hash + test.content_hash).encode()).hexdigest()
    else:
        column = _get_split_column(data, job.split, duplicate_ids)
        if job.split.column and _has_group_column(data):
            if not shared_ids.iloc[:, 0].equals(column):
                duplicate_ids = extend_duplicates(shared_ids, duplicate_ids)
        elif job.split.column and job.split.kind != "time":
            is_finer = shared_ids.nunique() > data.split_columns[job.split.column].nunique()
            duplicate_ids = extend_duplicates(shared_ids.loc[:, is_finer], duplicate_ids)
        folds = make_folds(job.split, labels.codes, duplicate_ids, column)
        test_ids = data.ids[np.concatenate([fold.test for fold in folds])]
    return Problem(
        data,
        job.dataset,
        job.split,
        features,
        labels,
        weights,
        shared_ids,
        duplicate_ids,
        tuple(folds),
        test_ids,
        data_hash,
        job.read_options,
    )


def _concatenate_weights(*datasets: Dataset) -> WeightColumns:
    """Join the weights of `datasets`. One that lacks a column has weights of 1."""
    names = {option: x.name for data in datasets for option, x in data.weights.items()}
    return {
        option: pd.Series(
            np.concatenate([x.weights.get(option, np.ones(len(x.ids), int)) for x in datasets]),
            name=name,
        )
        for option, name in names.items()
    }


def _has_group_column(data: Dataset) -> bool:
    return data.group_column not in (None, NO_GROUPS)


def _get_split_column(
    data: Dataset, split: SplitOptions, duplicate_ids: Indices
) -> pd.Series | None:
    """Return the values of `split.column`, or else the groups that shared identifiers define."""
    if split.column:
        return data.split_columns[split.column]
    if data.shared_ids.empty or (split.kind == "random" and not _has_group_column(data)):
        return None
    return group_by_shared_ids(data.shared_ids, duplicate_ids)
