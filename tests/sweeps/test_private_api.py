import sys

import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.sweeps.composition import open_composer
from mars_mlflow.sweeps.overrides import read_command
from mars_mlflow.sweeps.private_api import create_plugin_launcher


def test_hydra_still_lets_a_plugin_run_our_tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_composer(read_command([])) as composer:
        run = create_plugin_launcher(composer.compose(composer.overrides))
        assert run([lambda: "a", lambda: "b"], ()) == ["a", "b"]


def test_a_hydra_that_does_not_names_the_other_launchers(monkeypatch):
    with open_composer(read_command([])) as composer:
        config = composer.compose(composer.overrides)
        monkeypatch.setitem(sys.modules, "hydra._internal.callbacks", None)
        with pytest.raises(MarsError, match="joblib or ray"):
            create_plugin_launcher(config)
