"""Running out of memory or disk space ends in one message, and no gate passes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import COMMAND

GATE = ["gate", "votes.csv", "--baseline", "old", "--candidate", "new"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit and /dev/full")


@pytest.fixture(autouse=True)
def write_votes(workspace):
    Path("votes.csv").write_text("true_label,old,new\n" + "1,1,1\n0,0,0\n" * 200)


def test_an_array_too_large_for_memory(workspace):
    with Path("huge.npy").open("wb") as file:
        header = {"descr": "<i8", "fortran_order": False, "shape": (2**56,)}
        np.lib.format.write_array_header_1_0(file, header)
    assert workspace.run_failing("score", "huge.npy", "--no-png").startswith("Out of memory")


def test_a_full_disk_while_logging_leaves_no_summary(workspace, monkeypatch):
    workspace.run(*GATE)
    monkeypatch.setattr(
        "mars_mlflow.workflows.gate.write_gate_files", lambda *_: Path("/dev/full").write_text("x")
    )
    assert workspace.run_failing(*GATE, "--experiment", "gates").startswith("Out of disk space")
    assert not Path("mars-gate/gate.md").exists()


def test_an_earlier_summary_is_removed_although_nothing_can_be_written(workspace):
    workspace.run(*GATE)
    limited = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *COMMAND, *GATE]
    result = subprocess.run(limited, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert not Path("mars-gate/gate.md").exists()
