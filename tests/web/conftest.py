import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from mars_mlflow.web.uploads import Upload
from tests.support import COMMAND, ROOT

# Loaded by the server and by each Python process under it: an outbound connection is logged
# and blocked before it is made.
_GUARD = """
import sys

def block_outbound(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost"):
        with open({log!r}, "a") as log:
            print(host, file=log)
        raise OSError("no outside calls")

sys.addaudithook(block_outbound)
"""


@dataclass
class WebServer:
    """`mars-mlflow web` on a free port, in its own directory."""

    directory: Path
    process: subprocess.Popen
    address: str = ""

    @classmethod
    def start(cls, directory, empty_store):
        for name in ("guard", "tmp"):
            (directory / name).mkdir()
        (directory / "outside.log").touch()
        (directory / "guard/sitecustomize.py").write_text(
            _GUARD.format(log=f"{directory}/outside.log")
        )
        shutil.copy(empty_store, directory)
        settings = {
            "PYTHONPATH": f"{directory / 'guard'}{os.pathsep}{ROOT}",
            "TMPDIR": str(directory / "tmp"),
            "BROWSER_PATH": str(directory / "no-browser"),
        }
        process = subprocess.Popen(
            [*COMMAND, "web", "--port", "0", "--ui-port", "0"],
            cwd=directory,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        return cls(directory, process)

    def wait_for_line(self, prefix):
        """Return the rest of the first output line that starts with `prefix`."""
        lines = []
        for line in self.process.stdout:
            if line.startswith(prefix):
                return line.removeprefix(prefix).strip()
            lines.append(line)
        raise AssertionError("".join(lines))

    @property
    def outside_calls(self):
        return (self.directory / "outside.log").read_text().split()

    def stop(self, send):
        """Call `send` with the pid, and assert a silent exit that leaves no process or file."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        send(self.process.pid)
        output = self.process.communicate(timeout=60)[0]
        assert (self.process.returncode, output.strip()) == (0, "")
        assert children
        _, survivors = psutil.wait_procs(children, timeout=5)
        assert [x.cmdline() for x in survivors if x.status() != psutil.STATUS_ZOMBIE] == []
        assert not list(self.directory.glob("tmp/mars-*/"))  # The store's lock file stays.
        assert not self.outside_calls


@pytest.fixture
def starting_site(tmp_path, empty_store):
    pytest.importorskip("streamlit")
    site = WebServer.start(tmp_path, empty_store)
    yield site
    site.process.terminate()
    site.process.wait()


@pytest.fixture(scope="session")
def site(tmp_path_factory, empty_store):
    """A server that all tests share. Its teardown tests SIGTERM."""
    pytest.importorskip("streamlit")
    site = WebServer.start(tmp_path_factory.mktemp("site"), empty_store)
    site.address = site.wait_for_line("Open ")
    yield site
    site.stop(lambda pid: os.kill(pid, signal.SIGTERM))


@pytest.fixture(scope="session")
def slow_table():
    """Random data, on which fitting an RBF kernel spends minutes in native code."""
    noise = np.random.default_rng(0).integers(0, 100, (60_000, 6))
    table = pd.DataFrame(noise, columns=[*"abcdef"]).assign(label=lambda x: x.pop("f") % 2)
    return Upload("noise.csv", table.to_csv(index=False).encode())
