"""Saved views and links that open the MLflow UI with the MARS columns visible.

MLflow does not document the format of a saved view; browser tests verify it.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException

from mars_mlflow.tracking.store import Store, get_timestamp_ms

EXPERIMENTS_LINK = "#/experiments?workflowType=machine_learning"

_VIEW_TAG_PREFIX = "mlflow.sharedViewState.mars-"
_RUN_NAME = "attributes.`Run Name`"
# Without it, a new browser profile opens the GenAI traces page.
_WORKFLOW_QUERY = "workflowType=machine_learning"
_MIN_RUNS_TAB_VERSION = (3, 2)
_MAX_COLUMNS = 16  # More would not fit in a tag.
# Older servers apply no defaults, and their page crashes without these keys.
_DEFAULTS: dict[str, Any] = {
    "runsExpanded": {},
    "runsPinned": [],
    "runsHidden": [],
    "runsVisibilityMap": {},
    "groupBy": None,
    "groupsExpanded": {},
    "startTime": "ALL",
    "lifecycleFilter": "Active",
    "datasetsFilter": [],
    "modelVersionFilter": "All Runs",
}


@dataclass(frozen=True)
class SavedView:
    experiment_id: str
    key: str
    name: str
    saved_ms: int
    filter: str
    mars_state: Mapping[str, Any]
    """The `mars_state` that was passed to `save_view`."""
    content: Mapping[str, Any]
    """The whole JSON object in the view's tag."""


def save_view(
    store: Store,
    experiment_id: str,
    *,
    key: str,
    name: str,
    columns: Sequence[str],
    filter: str,
    name_width: int,
    ascending: bool = False,
    order_by: str | None = None,
    main_columns: Sequence[str] = (),
    mars_state: Mapping[str, Any],
    **extra_fields: Any,
) -> str:
    """Save a view and return its link. `order_by` defaults to the first column.

    Older servers sort columns by name, so they get only `main_columns`, if given.
    """
    columns = columns[:_MAX_COLUMNS]
    state = {
        "selectedColumns": columns,
        "runsHiddenMode": "SHOW_ALL",  # Else the charts show the first ten runs.
        "orderByKey": order_by or columns[0],
        "orderByAsc": ascending,
        "searchFilter": filter,
    }
    layout = {
        "columnOrder": [_RUN_NAME, *columns],  # Else alphabetical, with the MARS ones off screen.
        "columnWidths": {_RUN_NAME: name_width, **dict.fromkeys(columns, 165)},
    }
    view = {"name": name, "createdAt": get_timestamp_ms(), "state": json.dumps(state | layout)}
    # Older servers do not support named views, and read the state from the top level.
    view |= _DEFAULTS | state | {"selectedColumns": main_columns or columns}
    content = json.dumps({**view, "mars": mars_state, **extra_fields}, ensure_ascii=False)
    store.set_experiment_tag(experiment_id, _VIEW_TAG_PREFIX + key, content)
    return build_view_link(store, experiment_id, key)


def list_views(experiment: Experiment) -> list[SavedView]:
    """Return the views that mars-mlflow saved, the latest first."""
    views = []
    for tag, text in experiment.tags.items():
        if tag.startswith(_VIEW_TAG_PREFIX):
            with suppress(ValueError, KeyError):  # Marked "retired", or overwritten in the UI.
                view, key = json.loads(text), tag.removeprefix(_VIEW_TAG_PREFIX)
                filter = json.loads(view["state"])["searchFilter"]
                details = (view["name"], view["createdAt"], filter, view.get("mars", {}), view)
                views.append(SavedView(experiment.experiment_id, key, *details))
    return sorted(views, key=lambda view: -view.saved_ms)


def update_view(store: Store, view: SavedView, **fields: Any) -> None:
    """Replace top-level `fields` of the view's JSON object."""
    content = json.dumps({**view.content, **fields}, ensure_ascii=False)
    store.set_experiment_tag(view.experiment_id, _VIEW_TAG_PREFIX + view.key, content)


def remove_view(store: Store, view: SavedView) -> None:
    try:
        store.client.delete_experiment_tag(view.experiment_id, _VIEW_TAG_PREFIX + view.key)
    except MlflowException:  # An older server cannot delete an experiment tag.
        store.set_experiment_tag(view.experiment_id, _VIEW_TAG_PREFIX + view.key, "retired")


def build_view_link(store: Store, experiment_id: str, key: str) -> str:
    """Return the view's link. Like all links in this module, it is relative to the UI's URL."""
    tab = "/runs" if store.ui_version >= _MIN_RUNS_TAB_VERSION else ""
    return f"#/experiments/{experiment_id}{tab}?viewStateShareKey=mars-{key}&{_WORKFLOW_QUERY}"


def build_version_link(name: str, version: str) -> str:
    return f"#/models/{quote(name, safe='')}/versions/{version}?{_WORKFLOW_QUERY}"


def build_run_link(run: Run) -> str:
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?{_WORKFLOW_QUERY}"


def build_artifact_link(run: Run, path: str) -> str:
    return build_run_file_link(run.info.experiment_id, run.info.run_id, path)


def build_run_file_link(experiment_id: str, run_id: str, path: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/{path}?{_WORKFLOW_QUERY}"
