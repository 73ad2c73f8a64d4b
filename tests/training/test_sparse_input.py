import numpy as np
import pandas as pd
import pytest
from scipy.sparse import issparse

from mars_mlflow.runtime.classifier import preprocessing, sparse_input


@pytest.mark.parametrize("code", ["nb", "lr", "knn"])
def test_a_large_table_of_categories_stays_sparse_and_scores_as_a_dense_one(
    make_problem, fit, monkeypatch, code
):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(20, size=(300, 3))).map("v{}".format).add_prefix("c")
    table = table.assign(x=rng.normal(size=300), label=(table.c0 < "v2") ^ (rng.random(300) < 0.2))
    problem = make_problem(table)
    dense = fit(problem, code)
    monkeypatch.setattr(preprocessing, "_MAX_DENSE_VALUES", 0)
    monkeypatch.setattr(sparse_input, "_MAX_BATCH_VALUES", 1_000)
    sparse = fit(problem, code)
    assert issparse(sparse.model.preprocessor.transform(problem.features))
    served = sparse.model.predict_proba(table.iloc[problem.test_indices])[:, 1]
    for scores in (sparse.rows.scores["True"], served):
        np.testing.assert_allclose(scores, dense.rows.scores["True"], atol=1e-6)
