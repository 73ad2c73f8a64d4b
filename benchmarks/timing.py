"""Side-by-side measurement, shared by every benchmark."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MARS_COMMAND = [sys.executable, "-m", "mars_mlflow"]

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", PYTHONPATH=str(ROOT)
)
# An installed package has its bytecode cached; let the checkout have the same.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float | None = None


def measure_process(command: Sequence[object], cwd: Path, **env: str) -> Measurement:
    """Measure the wall time and peak memory of a process, including start-up."""
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as peak_file:
        start = time.perf_counter()
        # GNU time, because a child's own rusage starts from this process's peak.
        completed = subprocess.run(
            ["time", "-f", "%M", "-o", peak_file.name, *map(str, command)],
            cwd=cwd,
            env={**os.environ, **env},
            stdout=output,
            stderr=output,
        )
        seconds = time.perf_counter() - start
        if completed.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()}")
        return Measurement(seconds, int(peak_file.read()) / 1024)


def measure_until_output(text: str, command: Sequence[object], cwd: Path) -> Measurement:
    """Measure the wall time from the start of a process until it prints `text`."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=subprocess.PIPE) as child:
        times = [time.perf_counter() for line in child.stdout or () if text.encode() in line]
    if child.returncode or not times:
        raise RuntimeError(f"{command} failed, or never printed {text!r}")
    return Measurement(times[0] - start)


def measure_call(function: Callable[[], object]) -> Measurement:
    start = time.perf_counter()
    function()
    return Measurement(time.perf_counter() - start)


def measure_side_by_side(
    title: str,
    subject: Callable[[], Measurement],
    baseline: Callable[[], Measurement],
    *,
    baseline_name: str,
    round_count: int = 3,
) -> None:
    """Alternate the two, so that noise affects both, and print the medians as a Markdown row."""
    measurements = [(subject(), baseline()) for _ in range(round_count)]
    print_comparison(title, *zip(*measurements, strict=True), baseline_name=baseline_name)


def print_comparison(
    title: str,
    subject: Sequence[Measurement],
    baseline: Sequence[Measurement],
    *,
    baseline_name: str,
) -> None:
    """Print a Markdown row for existing measurements."""
    subject_median, baseline_median = _compute_median(subject), _compute_median(baseline)
    ratio = subject_median.seconds / baseline_median.seconds
    summary = f"{1 / ratio:.1f}x faster" if ratio < 1 else f"{ratio:.2f}x the time"
    if subject_median.peak_megabytes and baseline_median.peak_megabytes:
        summary += (
            f", {subject_median.peak_megabytes / baseline_median.peak_megabytes:.2f}x the memory"
        )
    subject_text, baseline_text = map(_format_measurement, (subject_median, baseline_median))
    print(
        f"| {title} | {subject_text} | {baseline_name} | {baseline_text} | {summary} |", flush=True
    )


def print_measurement(title: str, measurement: Measurement) -> None:
    """Print a Markdown row for a case without a baseline."""
    print(f"| {title} | {_format_measurement(measurement)} | | | |", flush=True)


def _compute_median(measurements: Sequence[Measurement]) -> Measurement:
    peaks = [
        measurement.peak_megabytes for measurement in measurements if measurement.peak_megabytes
    ]
    return Measurement(
        statistics.median(measurement.seconds for measurement in measurements),
        max(peaks, default=None),
    )


def _format_measurement(measurement: Measurement) -> str:
    return f"{measurement.seconds:.3g} s" + (
        f", {measurement.peak_megabytes:,.0f} MB" if measurement.peak_megabytes else ""
    )
