"""Fetch the rows of a label sample from a log."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.engines.aggregation.log_population import LogPopulation, select_rows
from mars_mlflow.engines.aggregation.log_queries import Limits, LogQueries
from mars_mlflow.engines.aggregation.row_sample import collect_rows
from mars_mlflow.engines.prediction_log import TRUE, PredictionLog
from mars_mlflow.engines.reading.log_reader import open_log
from mars_mlflow.io.layouts.sampled_alignment import apply_sample
from mars_mlflow.io.sample_file import SampleFile
from mars_mlflow.options import ComparisonOptions

_NO_IDS = pd.Index(np.empty(0, np.int64))


def read_population(
    log: PredictionLog, sample: SampleFile | None, options: ComparisonOptions
) -> LogPopulation:
    """Aggregate `log`, apart from the rows of `sample`."""
    ids = sample.read_ids(_NO_IDS, log.provenance.id_column) if sample else _NO_IDS
    return LogPopulation.from_log(LogQueries(log, Limits(), options), ids)


def collect_unlabeled_rows(queries: LogQueries, ids: pd.Index) -> Predictions:
    """Return the rows that have one of `ids`, ordered by id."""
    frame = select_rows(queries, ids).with_columns(nw.lit(-1).alias(TRUE))
    return collect_rows(queries, frame, len(ids))


def read_labeled_rows(
    log: PredictionLog, sample: SampleFile, sources: Sequence[Any], options: ComparisonOptions
) -> Predictions:
    """Return the rows of `log`, opened from `sources`, that `sample` labels, with their design."""
    queries = LogQueries(log, Limits(), options)
    rows = collect_unlabeled_rows(queries, sample.read_ids(_NO_IDS, log.provenance.id_column))

    def read_cohort() -> LogPopulation | None:
        if not options.classifiers:
            return None
        with open_log(sources, replace(options, classifiers=())) as cohort:
            return LogPopulation.from_log(LogQueries(cohort, Limits(), options), rows.ids)

    population = LogPopulation.from_log(queries, rows.ids)
    return apply_sample(sample, options.true_column, rows, population, read_cohort)
