"""The protocol between a worker process and its parent, and the worker's end of it.

The parent writes one pickled request to the worker's standard input. The worker writes any number
of `(PROGRESS, line)` messages to its standard output, and then one `(REPLY, value)`.
"""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

PROGRESS, REPLY = "progress", "reply"


def send_message(stream: IO[bytes], message: object) -> None:
    """Write `message` in a pickle protocol that the Python at either end reads."""
    stream.write(pickle.dumps(message, protocol=5))
    stream.flush()


def serve_requests(handle_request: Callable[[Any, Callable[[str], None]], object]) -> None:
    """Reply with `handle_request(request, report_progress)` until the parent closes the pipe."""
    # Duplicate the pipes, so that what a library prints or reads never touches them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(kind: str, value: object) -> None:
        send_message(replies, (kind, value))

    with suppress(BrokenPipeError, KeyboardInterrupt), requests, replies:
        while requests.peek(1):
            send(REPLY, handle_request(pickle.load(requests), partial(send, PROGRESS)))
