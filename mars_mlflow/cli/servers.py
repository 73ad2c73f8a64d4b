"""The `ui` and `web` commands, which run a server until interrupted."""

from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec

from mars_mlflow.errors import MarsError
from mars_mlflow.extras import build_missing_extra_error


def run_ui(arguments: Namespace) -> None:
    from mars_mlflow.cli.terminal import VIEW_RELOAD_HINT, print_line
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.tracking.ui.local_server import serve_ui
    from mars_mlflow.workflows.comparing.view_refresh import refresh_views

    store = Store()
    links = refresh_views(store, arguments.experiment, print_line)

    def show_links(address: str) -> None:
        print(f"Open {address}/{links.view}")
        print(VIEW_RELOAD_HINT)
        if links.report:
            print(f"Report: {address}/{links.report}")

    if store.is_hosted:
        print_line(f"{store} has its own MLflow UI. Open it in that service's workspace.")
        return
    if store.ui_url:
        show_links(store.ui_url)
        return
    print(f"Starting the MLflow UI on {store}")
    with suppress(KeyboardInterrupt), serve_ui(store, arguments.port) as (address, server):
        show_links(address)
        print("Press Ctrl-C to stop.")
        if server.wait():
            raise MarsError("The MLflow UI exited unexpectedly. Start it again.")


def run_web(arguments: Namespace) -> None:
    if not all(map(find_spec, ["streamlit", "psutil"])):
        raise build_missing_extra_error("The upload page", "web")
    with suppress(KeyboardInterrupt):
        from mars_mlflow.web.server import serve_page

        serve_page(arguments.host, arguments.port, arguments.ui_port, arguments.job_memory)
