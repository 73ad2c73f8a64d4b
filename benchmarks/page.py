"""Time an upload through to its report in a browser, against the same job on the command line.

The page's time excludes server start-up and includes rendering the report. The command's time
includes process start-up and excludes rendering.
"""

import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Browser, sync_playwright

from benchmarks.timing import (
    MARS_COMMAND,
    ROOT,
    Measurement,
    measure_call,
    measure_process,
    measure_side_by_side,
)

_OFFLINE_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def main() -> None:
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        jobs = {
            "Page: predictions, 1,000 rows x 5": (_write_predictions(directory, 1_000), False),
            "Page: predictions, 200,000 rows x 5": (_write_predictions(directory, 200_000), False),
            "Page: data set, wine.csv": (ROOT / "wine.csv", True),
            "Page: data set, 20,000 rows x 20": (_write_dataset(directory, 20_000), True),
        }
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE_FLAGS)
        with _serve_page(directory) as url:
            for title, (file, is_dataset) in jobs.items():
                measure_side_by_side(
                    title,
                    partial(_measure_page, browser, url, file, is_dataset),
                    partial(_measure_command_line, directory, file, is_dataset),
                    baseline_name="`train`" if is_dataset else "`import`, then `compare`",
                    round_count=1,
                )


def _measure_page(browser: Browser, url: str, file: Path, is_dataset: bool) -> Measurement:
    """Time a new session, which can reuse no run."""
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.goto(url)
        if is_dataset:
            page.get_by_text("I have a data set").click()
        file_input = page.locator(f"input[type=file]{':not([multiple])' if is_dataset else ''}")
        file_input.wait_for(state="attached")

        def upload_and_wait() -> None:
            file_input.set_input_files(file)
            page.get_by_role("button", name="Compare").click()
            page.frame_locator("iframe").locator(".findings").wait_for()

        return measure_call(upload_and_wait)


def _measure_command_line(directory: Path, file: Path, is_dataset: bool) -> Measurement:
    commands = [["train", f"dataset={file}"]] if is_dataset else [["import", file], ["compare"]]
    experiment_name = uuid.uuid4().hex
    measurements = [
        measure_process(
            [*MARS_COMMAND, *arguments], directory, MLFLOW_EXPERIMENT_NAME=experiment_name
        )
        for arguments in commands
    ]
    return Measurement(sum(measurement.seconds for measurement in measurements))


@contextmanager
def _serve_page(directory: Path) -> Iterator[str]:
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    command = [*MARS_COMMAND, "web", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield next(line.split()[1] for line in server.stdout if line.startswith("Open "))
        finally:
            server.terminate()


def _write_predictions(directory: Path, row_count: int) -> Path:
    rng = np.random.default_rng(0)
    y_true = np.tile(rng.integers(0, 2, row_count), 5)
    scores = (y_true + rng.normal(size=len(y_true))).round(4)
    columns = {
        "instance_id": np.tile(np.arange(row_count), 5),
        "classifier": np.repeat([*"abcde"], row_count),
        "pred_label": (scores > 0.5).astype(int),
        "true_label": y_true,
        "score": scores,
    }
    pd.DataFrame(columns).to_csv(file := directory / f"predictions-{row_count}.csv", index=False)
    return file


def _write_dataset(directory: Path, row_count: int) -> Path:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 20)).round(4)).add_prefix("x")
    table["label"] = (table.x0 * table.x1 + table.x2 > rng.normal(size=row_count)).astype(int)
    table.to_csv(file := directory / "table.csv", index=False)
    return file


if __name__ == "__main__":
    main()
