"""Bubble charts to PNG: through Kaleido where a browser works, else through Matplotlib."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal, Self

from mars_mlflow.processes import WorkerCrashError, WorkerProcess, build_search_path
from mars_mlflow.report.charts.scene import Scene, to_plotly_figure

Renderer = Literal["kaleido", "matplotlib"]

_WORKER_MODULE = "mars_mlflow.report.images.kaleido_worker"
_SCALE = 1.5  # Image pixels per chart pixel: sharp on a slide.


class PngRenderer:
    """A thread-safe PNG renderer, reusable across comparisons.

    The browser starts in the background on entry, or if not `early`, on `start` or the first
    render; it is killed on exit. After a render exceeds `timeout` seconds, all renders use
    Matplotlib. `BROWSER_PATH` selects the browser.
    """

    def __init__(self, *, timeout: float = 20, early: bool = True) -> None:
        self.renderer: Renderer | None = None
        """The backend of the latest image; None before the first."""
        self._timeout, self._early, self._may_start = timeout, early, False
        self._browser: WorkerProcess | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._may_start = True
        if self._early:
            self.start()
        return self

    def __exit__(self, *error: object) -> None:
        if browser := self._browser:
            browser.stop()  # Before the lock, to release a thread that is waiting for an image.
        with self._lock:
            self._may_start = False
            self._drop_browser()

    def start(self) -> None:
        with self._lock, suppress(OSError):
            if self._may_start:
                self._may_start = False
                self._browser = _start_browser()

    def render_png(self, scene: Scene) -> bytes:
        self.start()
        with self._lock:
            if image := self._render_in_browser(scene):
                self.renderer = "kaleido"
                return image
            from mars_mlflow.report.images.raster import render_with_matplotlib  # Slow to import.

            self.renderer = "matplotlib"
            return render_with_matplotlib(scene, scale=_SCALE)

    def _render_in_browser(self, scene: Scene) -> bytes | None:
        if self._browser is None:
            return None
        image, request = None, json.dumps([to_plotly_figure(scene), {"scale": _SCALE}])
        try:
            with suppress(TimeoutError, WorkerCrashError):
                image = self._browser.call(request, timeout=self._timeout)
        finally:
            # Also after an interrupt: the late reply would be taken for the next chart's.
            if not image:
                self._drop_browser()
        return image

    def _drop_browser(self) -> None:
        browser, self._browser = self._browser, None
        if browser:
            browser.close()


def _start_browser() -> WorkerProcess:
    environment = {**os.environ, "PYTHONPATH": build_search_path()}
    command = [sys.executable, "-P", "-m", _WORKER_MODULE]
    return WorkerProcess(command, environment, stderr=subprocess.DEVNULL)


_active_renderer: ContextVar[PngRenderer | None] = ContextVar("renderer", default=None)


@contextmanager
def open_renderer(*, early: bool = True) -> Iterator[PngRenderer]:
    """Yield the active renderer, or create one.

    Enter this first, so that the browser starts concurrently with other work. If images may not
    be needed, pass `early=False` and call `prestart_renderer` once they are.
    """
    if renderer := _active_renderer.get():
        yield renderer
        return
    with PngRenderer(early=early) as renderer:
        token = _active_renderer.set(renderer)
        try:
            yield renderer
        finally:
            _active_renderer.reset(token)


def prestart_renderer() -> None:
    """Start the browser of the active renderer, if any."""
    if renderer := _active_renderer.get():
        renderer.start()
