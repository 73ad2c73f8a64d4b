"""Wait for the parent to die, then kill its worker and delete its temporary directory.

Usage: python cleanup_process.py DIRECTORY [PROCESS_GROUP]

A worker cannot do this itself: a model in compiled code may never release the GIL.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    sys.stdin.buffer.read()  # Returns when the parent's end of the pipe closes.
    for process_group in map(int, sys.argv[2:]):
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(process_group, signal.SIGTERM)
            else:
                os.killpg(process_group, signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
