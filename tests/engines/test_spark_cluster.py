"""Spark with two worker processes gives the results of DuckDB and of memory."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mars_mlflow as mars
from mars_mlflow.engines.aggregation import log_comparison
from mars_mlflow.engines.aggregation.log_queries import Limits
from mars_mlflow.engines.reading import inference_sample
from tests.engines.log_parity import assert_same_predictions, build_wide_table, to_long_table

pytestmark = pytest.mark.slow

ROW_COUNT = 60_000
MAX_RESULT_SIZE = "1m"
LIMITS = Limits(sample_rows=2_000, listed_rows=500)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    pyspark = pytest.importorskip("pyspark")
    if not shutil.which("java"):
        pytest.skip("needs Java on the PATH")
    # Workers write into SPARK_HOME.
    home, package = tmp_path_factory.mktemp("spark"), Path(pyspark.__file__).parent
    for name in "bin", "jars", "python":
        (home / name).symlink_to(package / name)
    java_options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.extraJavaOptions": java_options,
        "spark.driver.maxResultSize": MAX_RESULT_SIZE,
        "spark.executor.extraJavaOptions": java_options,
        "spark.local.dir": str(home / "local"),
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.sql.adaptive.enabled": False,
        "spark.sql.autoBroadcastJoinThreshold": -1,
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(home / "warehouse"),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    environment = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        with pyspark.sql.SparkSession.builder.config(map=settings).getOrCreate() as session:
            gateway = session.sparkContext._gateway
            yield session
    gateway.shutdown()
    with gateway.proc:  # The JVM exits when its standard input closes.
        pyspark.SparkContext._gateway = pyspark.SparkContext._jvm = None


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(inference_sample, "SAMPLE_ROW_COUNT", 1_000)
    monkeypatch.setattr(log_comparison, "LIMITS", LIMITS)


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_results_are_equal_and_the_driver_receives_no_full_table(layout, spark, tmp_path):
    table = build_wide_table(ROW_COUNT).round(3)  # Or a histogram would be as long as the table.
    if layout == "long":
        table = to_long_table(table)
    else:
        table = table.assign(region=np.where(table.index % 3, "north", "south"))
    for index in range(2):
        table[index::2].to_parquet(tmp_path / f"part-{index}.parquet", index=False)
    frame, settings = spark.read.parquet(str(tmp_path)), spark.conf.getAll
    by = "region" if layout == "wide" else None

    expected = mars.compare_table(tmp_path, engine="memory", by=by)
    expected_gate = expected.gate("rf", "svm")
    for actual in (
        mars.compare_table(frame, by=by),
        mars.compare_table(tmp_path, engine="duckdb", by=by),
    ):
        exact = expected.summary.filter(regex="^(?!roc_auc|average_precision|.*_equal_alerts)")
        assert_frame_equal(actual.summary[exact.columns], exact, rtol=1e-7)
        assert_frame_equal(actual.intervals, expected.intervals, rtol=1e-7)
        np.testing.assert_allclose(
            actual.summary["roc_auc"], expected.summary["roc_auc"], atol=1e-4
        )
        gate = actual.gate("rf", "svm")
        assert (gate.status, gate.reasons) == (expected_gate.status, expected_gate.reasons)
        assert_frame_equal(gate.table, expected_gate.table, rtol=1e-7)

    if layout == "wide":  # Text ids, whose checksum each engine computes in its own way.
        traffic = frame.drop("y_true").selectExpr("concat('é', id) AS id", "* EXCEPT (id)")
        rows = table.drop(columns="y_true").assign(id="é" + table["id"].astype("str"))
        sample = mars.draw_sample(traffic, size=100)
        sample["true_label"] = sample["instance_id"].map(table["y_true"].set_axis(rows["id"]))
        estimates = [mars.compare_table(x, truth=sample).intervals for x in (traffic, rows)]
        assert len(sample) == 100
        assert_frame_equal(*estimates)

    assert spark.conf.getAll == settings
    executors = spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()
    assert len(executors) == 3  # With the driver.
    assert {x.host() for x in executors} <= {"127.0.0.1", "localhost"}
    with pytest.raises(Exception, match="maxResultSize"):  # So no query above returned the table.
        frame.toArrow()


def test_spark_reads_csv_partitions_in_utc(spark, tmp_path):
    table = build_wide_table(300).rename(columns={"svm": 'R`F."', "svm_score": 'R`F."_score'})
    table["at"] = pd.date_range("2026-01-04 20:00", periods=300, freq="h").astype("str")
    for index, site in enumerate(["a%20b", "c"]):
        (directory := tmp_path / "log[1]" / f"site={site}").mkdir(parents=True)
        table[index::2].to_csv(directory / "part-0.csv", index=False)
    assert_same_predictions([tmp_path / "log[1]"], engine="spark", by="site", time_column="at")
