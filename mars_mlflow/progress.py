"""A progress line for long operations, displayed in terminals and notebooks but not in logs."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 2.0
_REDRAW_SECONDS = 0.25
_BAR_FORMAT = "{desc}: {n:,}/{total:,} |{bar:20}| {elapsed}, {remaining} left"
_TIMER_FORMAT = "{desc}: {elapsed}"

_lock = threading.RLock()
_active_line: _ProgressLine | None = None


@contextmanager
def track_progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Display `description` after a delay, and yield a thread-safe function that counts one step.

    There is only one progress line, so a nested call displays nothing.

    >>> with track_progress("Reading runs", 1) as advance:
    ...     advance()
    """
    global _active_line
    line = _ProgressLine(description, total)
    with _lock:
        if is_shown := _active_line is None and _is_interactive():
            _active_line = line
            threading.Thread(target=line.draw_until_closed, daemon=True).start()
    try:
        yield line.advance
    finally:
        if is_shown:
            with _lock:
                _active_line = None
                line.close()


@contextmanager
def suspend_progress() -> Iterator[None]:
    """Clear the progress line, and block redraws so that the caller can print."""
    with _lock:
        if _active_line:
            _active_line.clear()
        yield


def _is_interactive() -> bool:
    """Check for a terminal or notebook. In a worker process, only the parent draws."""
    multiprocessing = sys.modules.get("multiprocessing")
    if sys.stderr is None or (multiprocessing and multiprocessing.parent_process()):
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


class _ProgressLine:
    """Drawn by a separate thread, so that the elapsed time updates during a long step."""

    def __init__(self, description: str, total: int | None) -> None:
        self._description, self._total = description, total
        self._completed_count = self._width = 0
        self._start, self._closed = time.monotonic(), threading.Event()

    def advance(self) -> None:
        with _lock:
            self._completed_count += 1

    def clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
            self._width = 0

    def close(self) -> None:
        self._closed.set()
        self.clear()

    def draw_until_closed(self) -> None:
        if self._closed.wait(_DELAY_SECONDS):
            return
        from tqdm import tqdm

        bar_format = _BAR_FORMAT if self._total else _TIMER_FORMAT
        while not self._closed.wait(_REDRAW_SECONDS):
            seconds, width = time.monotonic() - self._start, shutil.get_terminal_size().columns - 1
            text = tqdm.format_meter(
                self._completed_count,
                self._total,
                seconds,
                width,
                self._description,
                ascii=True,
                bar_format=bar_format,
            )
            with _lock:
                if not self._closed.is_set():
                    print(f"\r{text:{self._width}}", end="", file=sys.stderr, flush=True)
                    self._width = max(self._width, len(text))
