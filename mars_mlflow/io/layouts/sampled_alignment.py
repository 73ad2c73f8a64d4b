"""Unlabeled predictions and their filled-in sample, which give the sample's labeled rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.alignment import Alignment, align_classifiers, take_rows
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.sampling.labels import match_classes, validate_omitted_rows
from mars_mlflow.data.sampling.matching import read_design
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.files import prefix_errors
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.sample_file import SampleFile


@dataclass(eq=False, kw_only=True)
class SampledAlignment(Alignment):
    """All rows, to which metadata is joined. `build` keeps those that the sample labels."""

    sample: SampleFile
    true_column: str | None
    read_all_classifiers: Callable[[], Alignment] | None
    """If an option selects classifiers: reads them all, as the sample may be drawn for those."""

    def build(self, *sources: RowColumns) -> Predictions:
        unlabeled = super().build(*sources)
        population = Population.from_predictions(unlabeled)

        def read_cohort() -> Population | None:
            if self.read_all_classifiers is None:
                return None
            cohort = Population.from_predictions(self.read_all_classifiers().build())
            return replace(cohort, weights=population.weights)

        return apply_sample(self.sample, self.true_column, unlabeled, population, read_cohort)


def apply_sample(
    sample: SampleFile,
    true_column: str | None,
    unlabeled: Predictions,
    population: Population,
    read_cohort: Callable[[], Population | None],
) -> Predictions:
    """Return the rows that `sample` labels, with their true labels and design.

    Args:
        sample: The filled-in sample.
        true_column: The option that names its column of labels.
        unlabeled: The rows of `population.ids`.
        population: All rows.
        read_cohort: If an option selects classifiers, returns the population of them all.
    """
    ids = sample.read_ids(unlabeled.ids, unlabeled.provenance.id_column)
    labels = read_labels(sample.get_raw_labels(true_column), None, unlabeled.classes)
    is_labeled = labels.codes >= 0
    with prefix_errors(sample.title):
        rows, design = _read_design(population, read_cohort, ids, sample.strata, is_labeled)
        y_true = match_classes(
            labels[is_labeled], ids[is_labeled], unlabeled.classes, design.positive
        )
        validate_omitted_rows(y_true, design, sample.strata)
    order = rows.argsort()  # The order of the file's rows must not change a result.
    rows, design, y_true = rows[order], design.take(order), y_true[order]
    row_ids = pd.Index(unlabeled.ids[rows].array)
    parts = (take_rows(unlabeled.extract_classifier(x), rows, row_ids) for x in unlabeled.names)
    alignment = align_classifiers([replace(x, y_true=y_true, is_labeled=True) for x in parts])
    provenance, test_set = unlabeled.provenance, unlabeled.test_set
    note = f"Took the true labels of {len(rows):,} of {design.population_size:,} rows from "
    note += f"{sample.title}, a sample."
    if blank_count := len(labels) - len(rows):
        note += f" Its {blank_count:,} rows without a label were left out."
    if unpredicted := sorted(set(y_true) - set(unlabeled.classes)):
        note += f" No classifier predicts {quote_names(unpredicted)}, so those rows are errors."
    notes = dict.fromkeys([*provenance.notes, note, *alignment.provenance.notes])
    alignment.provenance = replace(provenance, notes=tuple(notes))
    columns = RowColumns(
        metadata=test_set.take(rows).metadata,
        time_column=test_set.time_column,
        period=test_set.period,
        design=design,
        notes=provenance.metadata_notes,
    )
    return alignment.build(columns)


def _read_design(
    population: Population, read_cohort: Callable[[], Population | None], *columns: Any
) -> tuple[np.ndarray, SampleDesign]:
    try:
        return read_design(population, *columns)
    except MarsError as error:
        with suppress(MarsError):
            if (cohort := read_cohort()) and _contains_classifiers(cohort, population):
                return read_design(cohort, *columns)
        raise error from None


def _contains_classifiers(cohort: Population, subset: Population) -> bool:
    def get_checksums(x: Population) -> set[frozenset[tuple[str | None, int]]]:
        pairs = (zip((*x.classes, None), row, strict=True) for row in x.checksums.tolist())
        return {frozenset(pair for pair in row if pair[1]) for row in pairs}

    return cohort.ids.equals(subset.ids) and get_checksums(subset) <= get_checksums(cohort)
