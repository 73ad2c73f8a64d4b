import numpy as np
import pandas as pd
import pytest

from mars_mlflow.io.formats.parquet import read_row_groups


@pytest.mark.parametrize("rows_in_a_group", [1, 2, 9])
def test_the_table_is_the_same_however_its_rows_are_grouped(tmp_path, rows_in_a_group):
    columns = {
        "small": np.arange(5, dtype="int8"),
        "share": [0.5, 1.5, np.nan, 2.5, 3.5],
        "count": pd.array([None, 2, 3, 4, 2**62 + 1], "Int64"),
        "flag": [True, False, True, True, False],
        "name": pd.Categorical(["a", "b", None, "c", "a"]),
        "day": pd.date_range("2024-01-01", periods=5),
    }
    file = tmp_path / "table.parquet"
    pd.DataFrame(columns, pd.Index([7, 3, 9, 1, 2], name="id")).to_parquet(
        file, row_group_size=rows_in_a_group
    )
    pd.testing.assert_frame_equal(read_row_groups(file).to_pandas(), pd.read_parquet(file))
