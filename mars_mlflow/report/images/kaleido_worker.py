"""A worker process that keeps one browser open, and replies to each figure with a PNG.

In a process of its own, the browser starts concurrently, cannot write to the terminal, and can
always be killed.
"""

import asyncio
import json
import os

from mars_mlflow.report.images.private_api import create_offline_kaleido
from mars_mlflow.runtime.protocol import serve_requests


def serve_figures() -> None:
    """Serve requests that hold the JSON of a figure and of Kaleido's options for it."""
    run, kaleido = asyncio.new_event_loop().run_until_complete, create_offline_kaleido()
    run(kaleido.open())
    serve_requests(lambda request, _: run(kaleido.calc_fig(*json.loads(request))))


if __name__ == "__main__":
    try:
        serve_figures()
    finally:
        os._exit(1)  # After a failure, Kaleido's own threads would keep the process alive.
