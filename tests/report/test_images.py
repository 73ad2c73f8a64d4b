import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageColor

from mars_mlflow.report.charts.scene import Circle, Label, Scene
from mars_mlflow.report.images.renderer import PngRenderer
from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses shell scripts and signals")


def build_disc_scene(colour="#c5202b", text="x"):
    return Scene(200, 100, circles=[Circle(50, 50, 30, colour)], labels=[Label(100, 50, text)])


def assert_shows_disc(png, colour="#c5202b"):
    image = Image.open(io.BytesIO(png)).convert("RGB")
    assert image.size == (300, 150)
    across = [image.getpixel((x, 75)) for x in range(140)]
    assert across.count(ImageColor.getrgb(colour)) == pytest.approx(2 * 30 * 1.5, abs=4)


def write_fake_browser(tmp_path, script):
    path = tmp_path / "browser"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def is_running(pid=None):
    """(id, parent's id, group, command) of each live process, or of the one with that id."""
    columns = ["ps", "-Aww", "-o", "stat=,pid=,ppid=,pgid=,args="]
    rows = (
        line.split(None, 4) for line in subprocess.check_output(columns, text=True).splitlines()
    )
    live = [(*map(int, row[1:4]), row[4]) for row in rows if not row[0].startswith("Z")]
    return [process for process in live if pid in (None, process[0])]


def test_one_browser_serves_several_threads_and_its_death_changes_only_the_renderer(
    chromium, monkeypatch, capfd
):
    monkeypatch.setenv("BROWSER_PATH", chromium)
    colours = [f"#{red:02x}4080" for red in range(0, 240, 40)]
    with PngRenderer(timeout=60) as renderer:
        with ThreadPoolExecutor(3) as threads:
            png_files = list(threads.map(renderer.render_png, map(build_disc_scene, colours)))
        assert renderer.renderer == "kaleido"
        for png_bytes, colour in zip(png_files, colours, strict=True):
            assert_shows_disc(png_bytes, colour)

        processes = is_running()
        [worker] = [
            pid for pid, up, _, command in processes if up == os.getpid() and "kaleido_w" in command
        ]
        [launcher] = [pid for pid, up, _, _ in processes if up == worker]
        [(browser, flags)] = [(pid, command) for pid, up, _, command in processes if up == launcher]
        assert "MAP * ~NOTFOUND" in flags
        os.kill(browser, signal.SIGKILL)
        assert_shows_disc(renderer.render_png(build_disc_scene()))
        assert renderer.renderer == "matplotlib"
    wait_until(lambda: all(group != worker for _, _, group, _ in is_running()), timeout=30)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("script", [None, "echo broken >&2; exit 1"], ids=["missing", "broken"])
def test_matplotlib_draws_without_a_working_browser(script, tmp_path, monkeypatch, capfd):
    path = write_fake_browser(tmp_path, script) if script else str(tmp_path / "absent")
    monkeypatch.setenv("BROWSER_PATH", path)
    with PngRenderer() as renderer:
        assert_shows_disc(renderer.render_png(build_disc_scene()))
    assert renderer.renderer == "matplotlib"
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def hung_browser(tmp_path, monkeypatch):
    """Sets up a browser that never answers; calling the fixture waits for its process id."""
    pid = tmp_path / "pid"
    monkeypatch.setenv(
        "BROWSER_PATH", write_fake_browser(tmp_path, f"echo $$ >{pid}; exec sleep 300")
    )

    def process():
        wait_until(lambda: pid.exists() and pid.read_text().endswith("\n"), timeout=30)
        return int(pid.read_text())

    return process


def test_a_hung_browser_times_out_and_is_killed(hung_browser):
    with PngRenderer(timeout=0.2) as renderer:
        browser = hung_browser()
        assert_shows_disc(renderer.render_png(build_disc_scene()))
        assert renderer.renderer == "matplotlib"
        wait_until(lambda: not is_running(browser), timeout=30)


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_no_browser_outlives_a_program_that_is_stopped(name, hung_browser, tmp_path):
    program = (
        "import signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from mars_mlflow.report.images.renderer import PngRenderer, Scene\n"
        "with PngRenderer(timeout=300) as renderer: renderer.render_png(Scene(10, 10))"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as parent:
        browser = hung_browser()
        parent.send_signal(getattr(signal, name))
        parent.wait(30)
    wait_until(lambda: not is_running(browser), timeout=30)


@pytest.mark.filterwarnings("error")
def test_matplotlib_keeps_awkward_names_literal_and_distinct():
    # The last two are private-use characters, which fonts lack.
    names = ["a", "$a$", r"$\notacommand$", "模型", "模式", "\U000f1234", "\U000f1235"]
    renderer = PngRenderer()  # Not entered, so it has no browser.
    assert len({renderer.render_png(build_disc_scene(text=name)) for name in names}) == len(names)
