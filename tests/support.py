"""Run the real commands, and read the store as a user would."""

import io
import json
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import mlflow
import pandas as pd

from mars_mlflow.cli.main import main

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "mars_mlflow"]


def wait_until(condition, timeout=120):
    """Return the first true value of `condition`; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@dataclass
class Workspace:
    """A working directory. The store is its mlflow.db, unless MLFLOW_TRACKING_URI is set."""

    path: Path

    def run(self, *arguments, status=0):
        """Run `mars-mlflow` in this process, which saves its start-up, and return its output."""
        output = io.StringIO()
        with redirect_stdout(output), redirect_stderr(output):
            code = main([str(word) for word in arguments])
        assert code == status, output.getvalue()
        return output.getvalue()

    def run_failing(self, *arguments):
        """Run a command that must fail, and return its message."""
        message = self.run(*arguments, status=1).partition("Error: ")[2]
        assert message
        return message

    def start(self, *arguments, **options):
        """Start `mars-mlflow` in a subprocess, with both streams on `stdout`."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=self.path, **pipes, **options)

    def spawn(self, *arguments, status=0, **options):
        """Like `run`, in a subprocess."""
        process = self.start(*arguments, **options)
        output = process.communicate(timeout=300)[0]
        assert process.returncode == status, output
        return output

    @property
    def client(self):
        return mlflow.MlflowClient(mlflow.get_tracking_uri())

    def search_runs(self, role=None, experiment=None):
        """Return the active runs, newest first."""
        runs = mlflow.search_runs(
            experiment_names=[experiment] if experiment else None,
            search_all_experiments=not experiment,
            filter_string=f"tags.mars.role = '{role}'" if role else "",
            output_format="list",
        )
        return sorted(runs, key=lambda run: -run.info.start_time)

    def get_run_names(self, role="classifier", experiment=None):
        return sorted(run.info.run_name for run in self.search_runs(role, experiment))

    def download_artifact(self, run, name):
        return Path(mlflow.artifacts.download_artifacts(f"{run.info.artifact_uri}/{name}"))

    def read_predictions(self, run):
        return pd.read_parquet(self.download_artifact(run, "predictions.parquet"))

    def read_scores(self, run=None):
        """Read `scores.json` of a comparison run, by default the newest."""
        file = self.download_artifact(run or self.search_runs("comparison")[0], "scores.json")
        return json.loads(file.read_text(encoding="utf-8"))

    def read_counts(self, run=None):
        """Return each classifier's ShineThrough and Occlusion counts."""
        return {
            name: (metrics["shinethrough_count"], metrics["occlusion_count"])
            for name, metrics in self.read_scores(run)["classifiers"].items()
        }

    def read_cohort(self, run=None):
        """Return the run id of each classifier name."""
        file = self.download_artifact(run or self.search_runs("comparison")[0], "cohort.json")
        return json.loads(file.read_text(encoding="utf-8"))["runs"]
