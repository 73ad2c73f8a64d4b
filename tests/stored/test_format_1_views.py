"""The saved views of 0.1.0 open for as long as their cohorts hold."""

from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.comparing.view_refresh import refresh_views


def test_a_view_opens_until_one_of_its_two_runs_is_deleted(format_1_workspace):
    run = format_1_workspace.search_runs("classifier", "trained")[0]
    assert f"mars-{run.data.tags['mars.test_set']}" in refresh_views(Store(), None, print).view
    assert len(format_1_workspace.search_runs("comparison")) == 1
    format_1_workspace.client.delete_run(run.info.run_id)
    assert "viewStateShareKey" not in refresh_views(Store(), None, print).view
