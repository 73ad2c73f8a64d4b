"""The progress line."""

import io
import os
import subprocess
import sys
import time

import pytest

from mars_mlflow import progress as module
from mars_mlflow.progress import suspend_progress, track_progress
from tests.support import COMMAND


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def screen(monkeypatch):
    def patch_stderr(kind, delay_seconds=0):
        monkeypatch.setattr(module, "_DELAY_SECONDS", delay_seconds)
        monkeypatch.setattr(module, "_REDRAW_SECONDS", 0.001)
        monkeypatch.setattr(sys, "stderr", kind())
        return sys.stderr

    return patch_stderr


def wait_for_text(text, stream):
    deadline = time.monotonic() + 30
    while text not in stream.getvalue():
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.002)


def render_lines(output):
    """Return the lines that a terminal displays after carriage returns."""
    lines = []
    for raw_line in output.split("\n"):
        line = ""
        for part in raw_line.split("\r"):
            line = part + line[len(part) :]
        lines.append(line.rstrip())
    return lines


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_long_work_is_counted_and_leaves_only_what_was_printed(screen, kind):
    stream = screen(kind)
    with track_progress("Training", 1_200) as advance, track_progress("Reading"):
        advance()
        wait_for_text("Training: 1/1,200", stream)
        with suspend_progress():
            print("dt", file=stream)
        advance()
        wait_for_text("Training: 2/1,200", stream)
    assert "Reading" not in stream.getvalue()
    assert render_lines(stream.getvalue()) == ["dt", ""]


@pytest.mark.parametrize(("kind", "delay_seconds"), [(io.StringIO, 0), (Terminal, 60)])
def test_logs_and_short_operations_have_no_progress_line(screen, kind, delay_seconds):
    stream = screen(kind, delay_seconds)
    with track_progress("Training"):
        time.sleep(0.2)
    assert stream.getvalue() == ""


def test_an_exception_releases_the_progress_line(screen):
    stream = screen(Terminal)
    with pytest.raises(KeyError), track_progress("Training"):
        raise KeyError
    with track_progress("Reading"):
        wait_for_text("Reading: 00:00", stream)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no pseudo-terminals.")
def test_a_slow_read_shows_in_a_real_terminal(workspace):
    os.mkfifo("slow.csv")
    master_fd, slave_fd = os.openpty()
    with subprocess.Popen([*COMMAND, "score", "slow.csv", "--no-png"], stderr=slave_fd) as process:
        os.close(slave_fd)
        with (workspace.path / "slow.csv").open("w") as file:
            output = os.read(master_fd, 100)
            file.write("true_label,a,b\n1,1,0\n0,0,1\n")
    os.close(master_fd)
    assert output.startswith(b"\rReading the predictions: 00:0")
    assert process.returncode == 0
