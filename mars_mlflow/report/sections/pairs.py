"""Select the pairs to list: the best by either score, and the pair named in the findings."""

import numpy as np
import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.report.formatting import TITLES
from mars_mlflow.report.leaders import argsort_by_score

_MAX_PAIRS = 10


def select_top_pairs(comparison: Comparison, required_pair: tuple[str, str]) -> pd.DataFrame:
    pairs = comparison.pairs
    required_indices = np.flatnonzero(
        pairs["first"].isin(required_pair) & pairs["second"].isin(required_pair)
    )
    interleaved = np.column_stack(
        [argsort_by_score(pairs, score)[:_MAX_PAIRS] for score in TITLES]
    ).ravel()
    top = pairs.iloc[list(dict.fromkeys([*required_indices, *interleaved]))[:_MAX_PAIRS]]
    return top.iloc[argsort_by_score(top)]
