"""A worker whose task is a number of megabytes, which its child process allocates."""

import subprocess
import sys

from mars_mlflow.web.worker_process import serve_tasks


def allocate_memory(megabytes, directory, report_progress):
    code = f"import time; held = b'x' * {megabytes} * 10**6; time.sleep(300)"
    child = subprocess.Popen([sys.executable, "-c", code])
    report_progress("holding")
    child.wait()


if __name__ == "__main__":
    serve_tasks(allocate_memory)
