"""Turn Ctrl-C, SIGTERM and SIGHUP into a `KeyboardInterrupt` that reaches the command."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_REDELIVERY_DELAY_SECONDS = 0.05


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on each termination signal, so that open runs are closed."""
    previous_hook = sys.unraisablehook

    def redeliver_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
        # Python discards an exception in a finalizer, so raise it again after the finalizer.
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            return previous_hook(unraisable)
        timer = threading.Timer(_REDELIVERY_DELAY_SECONDS, signal.raise_signal, [signal.SIGTERM])
        stack.callback(timer.cancel)
        return timer.start()

    signals = [signal.SIGTERM]  # From a scheduler or `mlflow run`.
    # Child processes in separate sessions would outlive a closed terminal.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signals.append(signal.SIGHUP)
    with ExitStack() as stack:
        for number in signals:
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        stack.callback(setattr, sys, "unraisablehook", previous_hook)
        sys.unraisablehook = redeliver_interrupt
        yield
