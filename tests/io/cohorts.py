"""A small cohort, to be saved in each tool's format."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

TRUTH = np.array([1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 0, 0])
PROBABILITIES = {
    "rf": np.array([0.95, 0.12, 0.81, 0.33, 0.64, 0.07, 0.72, 0.21, 0.38, 0.44, 0.16, 0.28]),
    "svm": np.array([0.31, 0.22, 0.77, 0.91, 0.18, 0.42, 0.09, 0.56, 0.61, 0.13, 0.35, 0.04]),
}
LABELS = {name: (probabilities > 0.5).astype(int) for name, probabilities in PROBABILITIES.items()}
IDS = np.array([31, 7, 58, 12, 90, 44, 63, 25, 79, 86, 19, 52])
WIDE = pd.DataFrame({"id": IDS, "true_label": TRUTH, **LABELS})


def to_text_labels(labels, no="no", yes="yes"):
    return np.where(labels, yes, no)


def assert_expected_cohort(result, *, has_scores=False):
    """rf has 3 true positives (2 exclusive) and 1 false positive; svm has 2 (1) and 2."""
    summary = result.summary.loc[list(result.names)]
    assert (result.instances, result.positives) == (12, 5)
    counts = summary[["true_positives", "shinethrough_count", "false_positives"]]
    assert counts.to_numpy().tolist() == [[3, 2, 1], [2, 1, 2]]
    if has_scores:
        expected = [roc_auc_score(TRUTH, probabilities) for probabilities in PROBABILITIES.values()]
        assert summary["roc_auc"].tolist() == pytest.approx(expected)
