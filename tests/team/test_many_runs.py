import numpy as np
import pandas as pd

RUN_COUNT = 1_010  # MLflow's searches end a page at 1,000.


def test_every_run_of_a_large_experiment_is_compared(workspace):
    # Each classifier has one exclusive true positive, and the last row is a negative.
    y_pred = np.eye(RUN_COUNT + 1, RUN_COUNT, dtype=int)
    names = [f"m{number}" for number in range(RUN_COUNT)]
    table = pd.DataFrame(y_pred, columns=names).assign(true_label=y_pred.sum(axis=1))
    table.to_parquet("many.parquet")
    workspace.run("import", "many.parquet")
    workspace.run("compare")

    assert workspace.read_counts() == dict.fromkeys(names, (1, RUN_COUNT - 1))
    scores = [run.data.metrics["mars/shinethrough"] for run in workspace.search_runs("classifier")]
    assert scores == [1 / RUN_COUNT] * RUN_COUNT
