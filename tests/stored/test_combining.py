"""Members that 0.1.0 and 0.2.0 stored hold bytecode, and are combined in their own environment."""

from pathlib import Path

import mlflow
import pytest
import yaml

pytestmark = pytest.mark.slow


@pytest.fixture(params=[(1, "trained", "3.11"), (2, "evaluated", "3.13")], ids=["0.1.0", "0.2.0"])
def stored(request):
    """A workspace, the command that combines its runs, and the members' version of Python."""
    format_number, experiment, python_version = request.param
    workspace = request.getfixturevalue(f"format_{format_number}_workspace")
    return workspace, ["combine", "--experiment", experiment, "--miss-cost=3"], python_version


def test_bytecode_of_another_python_is_rejected_with_the_env_manager_fix(stored):
    workspace, command, python_version = stored
    message = workspace.run_failing(*command)
    assert f"bytecode of Python {python_version}" in message
    assert "pass --env-manager uv" in message


def test_the_plan_has_the_environment_of_its_members(stored, get_uv_option):
    workspace, command, python_version = stored
    output = workspace.run(*command, get_uv_option(python_version), "--register=again")
    assert "Verified on" in output
    directory = Path(mlflow.artifacts.download_artifacts("models:/again/1", dst_path="downloaded"))
    python_env = yaml.safe_load((directory / "python_env.yaml").read_text())
    assert python_env["python"].startswith(f"{python_version}.")
    member_pins = (directory / "artifacts/member-1/requirements.txt").read_text().split()
    (pin,) = (line for line in member_pins if line.startswith("scikit-learn=="))
    assert pin in (directory / "requirements.txt").read_text().split()
