import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_LOGGING_LEVEL="CRITICAL",
    RAY_USAGE_STATS_ENABLED="0",
)
for inherited in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_RUN_ID"):
    os.environ.pop(inherited, None)

ROOT = Path(__file__).parents[1]
OFFLINE_BROWSER_ARGUMENTS = [
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"empty_store", "chromium"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium or Chrome on the PATH")
    return path


@pytest.fixture(scope="module")
def browser(chromium):
    """Real Chromium, limited to 127.0.0.1. Per module, since Playwright holds the event loop."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=OFFLINE_BROWSER_ARGUMENTS,
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page with isolated cookies, storage and history."""
    with browser.new_context(viewport={"width": 1600, "height": 1000}) as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """MLflow takes two seconds to create a store, so tests copy this one."""
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("template") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}")
    return file


@pytest.fixture
def workspace(tmp_path, monkeypatch, empty_store):
    """A working directory with wine.csv and an empty store, and no browser available."""
    from tests.support import Workspace

    shutil.copy(ROOT / "wine.csv", tmp_path)
    with closing(sqlite3.connect(shutil.copy(empty_store, tmp_path))) as store, store:
        store.execute("UPDATE experiments SET artifact_location = ?", [f"{tmp_path}/mlruns/0"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "no-browser"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return Workspace(tmp_path)
