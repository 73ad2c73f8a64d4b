"""The gate's results and promotions in the registry of a server with logins."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mlflow import MlflowClient

from mars_mlflow.errors import MarsError
from mars_mlflow.tracking.promotion import Promotion
from mars_mlflow.tracking.store import Store
from tests.registered_models import register_versions
from tests.team.services import PASSWORD, USER


@pytest.fixture
def model_name(use_team_server, workspace):
    use_team_server()
    return workspace.experiment


def get_champion(model_name):
    return int(MlflowClient().get_model_version_by_alias(model_name, "champion").version)


def test_only_a_passing_candidate_is_promoted_and_only_one_of_two_racing_gates(
    workspace, model_name, after_first_call
):
    uris = register_versions(model_name, ["a", "ab", "abc", "c", "ac"])
    client = workspace.client
    client.update_model_version(model_name, "2", "Reviewed by the fraud team.")
    models = [f"--model={uri}" for uri in uris[1:]]
    workspace.run("evaluate", "holdout.csv", f"--model=models:/{model_name}@champion", *models)

    def run_gate(version, *options, status):
        pair = f"--baseline={model_name}@champion", f"--candidate={model_name} v{version}"
        return workspace.run("gate", *pair, "--promote=champion", *options, status=status)

    for version, status, options in [(4, "fail", ()), (5, "inconclusive", ["--margin=0.001"])]:
        assert "Not promoted" in run_gate(version, *options, status=3)
        assert workspace.search_runs("gate")[0].data.tags["mars.gate"] == status
        assert client.get_model_version(model_name, version).tags["mars.gate.status"] == status
        assert get_champion(model_name) == 1

    run_gate(2, "--max-lost=0", status=3)
    after_first_call("set_model_version_tag", lambda: run_gate(2, "--out=other", status=0))
    assert "from version 1 to version 2" in " ".join(run_gate(3, status=1).split())
    assert get_champion(model_name) == 2
    assert not Path("mars-gate/gate.md").exists()
    winner, loser, *_ = workspace.search_runs("gate")
    assert winner.data.tags["mars.gate.promotion"].startswith("Promoted version 2")
    assert "not promoted" in loser.data.tags["mars.gate.promotion"]
    version = client.get_model_version(model_name, "2")
    assert version.tags["mars.gate.run_id"] == winner.info.run_id
    assert version.tags["mars.gate.baseline"] == uris[0]
    assert PASSWORD not in str(version.tags)
    assert version.description.startswith("Reviewed by the fraud team.\n\n")
    assert version.description.count("MARS gate: ") == version.description.count("gate: pass") == 1

    # The run named after the alias holds the predictions of the former champion.
    assert "was evaluated as" in " ".join(run_gate(3, status=1).split())

    client.delete_registered_model(model_name)
    register_versions(model_name, ["a", "c"])
    assert "Evaluate it again" in " ".join(run_gate(2, status=1).split())
    assert get_champion(model_name) == 1


def test_one_of_several_simultaneous_promotions_moves_the_alias(model_name, monkeypatch):
    register_versions(model_name, "aaaa")
    promotions = {x: Promotion.prepare(Store(), model_name, "champion") for x in "234"}
    set_alias = MlflowClient.set_registered_model_alias

    def set_alias_slowly(*arguments):
        time.sleep(0.5)  # Without a lock, every thread reads the alias before any thread sets it.
        set_alias(*arguments)

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", set_alias_slowly)
    with ThreadPoolExecutor(len(promotions)) as pool:
        futures = {int(x): pool.submit(promotion.apply, x) for x, promotion in promotions.items()}
    errors = {version: future.exception() for version, future in futures.items()}
    assert errors.pop(get_champion(model_name)) is None
    assert ["was not promoted" in str(error) for error in errors.values()] == [True, True]
    assert MlflowClient().get_registered_model(model_name).tags == {}


def test_the_lock_of_a_killed_gate_is_reported_with_its_tag(model_name, monkeypatch):
    register_versions(model_name, "a")
    MlflowClient().set_registered_model_tag(model_name, "mars.gate.lock.0", "2020-01-01")
    monkeypatch.setattr("mars_mlflow.tracking.promotion._LOCK_TIMEOUT_SECONDS", 0)
    with pytest.raises(MarsError, match=r"delete .* mars\.gate\.lock\.0"):
        Promotion.prepare(Store(), model_name, "champion")
    MlflowClient().delete_registered_model_tag(model_name, "mars.gate.lock.0")
    assert "(was unset)" in Promotion.prepare(Store(), model_name, "staging").apply("1")


def test_without_registry_permission_the_gate_decides_and_promote_fails_before_any_work(
    workspace, model_name, services, monkeypatch
):
    from mlflow.server.auth.client import AuthServiceClient

    baseline_uri, candidate_uri, reference_uri = register_versions(model_name, ["a", "ab", "ac"])
    AuthServiceClient(services.server.uri).create_user("reader", PASSWORD)
    reader_uri = services.server.uri.replace(f"//{USER}:", "//reader:")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", reader_uri)
    workspace.experiment = f"{model_name} of the reader"
    workspace.client.create_experiment(workspace.experiment)
    command = ["gate", "holdout.csv", f"--baseline={baseline_uri}", f"--candidate={candidate_uri}"]
    command += [f"--reference={reference_uri}", f"--experiment={workspace.experiment}"]

    assert "EDIT permission" in " ".join(workspace.run_failing(*command, "--promote=live").split())
    assert not workspace.search_runs()

    output = " ".join(workspace.run(*command).split())
    assert f"could not record the result on {candidate_uri}" in output
    assert workspace.search_runs("gate")[0].data.tags["mars.gate"] == "pass"
    assert f"{model_name} v3" in Path("mars-gate/gate.md").read_text()
    assert workspace.client.get_model_version(model_name, "2").tags == {}
