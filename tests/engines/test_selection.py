"""The choice of an engine, and its temporary files."""

import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import mars_mlflow as mars
from mars_mlflow.engines import selection
from mars_mlflow.engines.backends.duckdb_engine import DuckDBEngine
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.errors import MarsError
from mars_mlflow.options import ComparisonOptions
from mars_mlflow.workflows.comparing.tables import read_sources
from tests.engines.log_parity import build_wide_table
from tests.support import wait_until

TABLE = build_wide_table(300)
ENDLESS_QUERY = """
import signal, narwhals
from mars_mlflow.engines.backends.duckdb_engine import DuckDBEngine
signal.signal(signal.SIGINT, signal.default_int_handler)
with DuckDBEngine() as engine:
    relation = engine._connection.sql("SELECT 1 x FROM range(10000000000000)")
    engine.materialize(narwhals.from_native(relation))
"""


def test_duckdb_is_the_default_for_a_large_input(tmp_path, monkeypatch):
    TABLE.to_parquet(tmp_path / "log.parquet")
    TABLE.to_csv(tmp_path / "log.csv", index=False)

    def select_engines(**options):
        paths = (tmp_path / x for x in ("log.parquet", "*.csv"))
        return [selection.select_engine([x], ComparisonOptions(**options)) for x in paths]

    assert select_engines() == [None, None]
    assert select_engines(engine="spark") == ["spark", "spark"]
    for name in "MIN_PARQUET_VALUES", "_MIN_PARQUET_ROWS", "MIN_TEXT_BYTES":
        monkeypatch.setattr(selection, name, len(TABLE))
    assert select_engines() == ["duckdb", "duckdb"]
    assert select_engines(engine="memory") == [None, None]


def test_only_a_default_engine_falls_back_to_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MIN_TEXT_BYTES", 1)
    TABLE.to_csv(path := tmp_path / "log.csv", index=False, sep=";", decimal=",")
    assert mars.compare_table(path).instances == len(TABLE)
    with pytest.raises(UnsupportedInputError, match='"rf_score"'):
        mars.compare_table(path, engine="duckdb")


def test_lazy_frames_give_the_in_memory_comparison():
    frame = pl.from_pandas(TABLE).lazy()
    actual = mars.compare_table(frame.drop("y_true"), truth=frame.select("id", "y_true"))
    assert_frame_equal(actual.summary, mars.compare_table(TABLE).summary)


def test_an_engine_that_cannot_apply_is_an_error():
    frame = pl.from_pandas(TABLE).lazy()
    with pytest.raises(MarsError, match="'sqlite'"):
        mars.compare_table(TABLE, engine="sqlite")
    with pytest.raises(MarsError) as error:
        mars.compare_table(frame, engine="memory")
    assert error.value.fixes[0].options == {"engine": "duckdb"}
    with pytest.raises(MarsError, match="every row in memory"):
        read_sources([TABLE], ComparisonOptions(engine="duckdb"))


def test_duckdb_loads_no_extension_by_itself():
    with DuckDBEngine() as engine:
        settings = dict(
            engine._connection.sql("SELECT name, value FROM duckdb_settings()").fetchall()
        )
    assert settings["autoinstall_known_extensions"] == "false"
    assert settings["autoload_known_extensions"] == "false"


@pytest.mark.slow
def test_a_small_file_imports_no_engine(tmp_path):
    TABLE.to_parquet(path := tmp_path / "log.parquet")
    program = (
        "import sys, mars_mlflow as mars; mars.compare_table(sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    assert {"duckdb", "narwhals", "pyspark"}.isdisjoint(modules)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_query_leaves_no_temporary_files(signal_number, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", ENDLESS_QUERY], env=environment) as process:
        try:
            wait_until(lambda: any(tmp_path.glob("*/*.parquet")))
            process.send_signal(signal_number)
            assert process.wait(timeout=60) == -signal_number
        finally:
            process.kill()
    wait_until(lambda: not any(tmp_path.iterdir()))  # After SIGTERM, another process cleans up.
