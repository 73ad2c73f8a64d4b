import os
from unittest import mock

import mlflow
import pytest
from omegaconf import OmegaConf

from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.classifier.credentials import is_credential_name
from mars_mlflow.sweeps.overrides import read_command
from mars_mlflow.sweeps.secret_references import mask_secrets

KEY, PASSWORD, CLI_TOKEN = "sk-5150-abcdef", "hunter2hunter2", "typed-0987654"
CLIENT = """
    import warnings
    from sklearn.dummy import DummyClassifier

    class Client(DummyClassifier):
        def __init__(self, bearer=None, options=None, token=None, failure=None):
            super().__init__()
            self.bearer, self.options, self.token, self.failure = bearer, options, token, failure
        def fit(self, X, y):
            self.header = f"Bearer {self.bearer}"
            warnings.warn(f"slow with {self.header}")
            if self.failure == "raise":
                raise RuntimeError(f"refused {self.header}")
            if self.failure == "bytes":
                self.header = self.header.encode()
            return super().fit(X, y)

    def make(api_key, options, token=None, failure=None):
        return Client(api_key, options, token, failure)
"""
ARGUMENTS = ("train", "--config-dir", "mine", "dataset=wine.csv", "compare=false")


@pytest.fixture(autouse=True)
def client(write_user_file):
    write_user_file("client.py", CLIENT)
    options = f"options: {{password: {PASSWORD}, url: 'https://h/${{..api_key}}'}}"
    write_user_file("llm.yaml", f"_target_: client.make\napi_key: ${{oc.env:MY_KEY}}\n{options}")
    with mock.patch.dict(os.environ, MY_KEY=KEY):
        yield


def assert_no_secret_stored(workspace, output):
    files = [x for x in workspace.path.rglob("*") if x.is_file() and "mine" not in x.parts]
    stored = b"".join([output.encode(), *(file.read_bytes() for file in files)])
    assert not [secret for secret in (KEY, PASSWORD, CLI_TOKEN) if secret.encode() in stored]


def test_no_secret_is_stored_and_the_model_reads_each_again(workspace):
    arguments = (*ARGUMENTS, "classifiers=llm,dt", f"models.llm.token={CLI_TOKEN}")
    output = workspace.run(*arguments, "compare=true") + workspace.run(*arguments, "--cfg")
    assert_no_secret_stored(workspace, output)
    assert workspace.get_run_names() == ["dt", "llm"]

    os.environ.update(MY_KEY="rotated", MARS_LLM_OPTIONS_PASSWORD="new")
    uri = f"runs:/{workspace.read_cohort()['llm']}/model"
    loaded = mlflow.sklearn.load_model(uri).estimator
    assert (loaded.header, loaded.token) == ("Bearer rotated", CLI_TOKEN)
    assert loaded.options == {"password": "new", "url": "https://h/rotated"}
    del os.environ["MY_KEY"]
    with pytest.raises(ValueError, match="environment variable MY_KEY"):
        mlflow.sklearn.load_model(uri)
    assert "reads the environment variable MY_KEY" in workspace.run_failing(*arguments)


def test_a_sweep_whose_classifiers_fail_stores_no_secret(workspace):
    arguments = (
        "-m",
        "classifiers=llm",
        "models.llm.failure=raise,bytes",
        f"models.llm.token={CLI_TOKEN}",
    )
    output = workspace.run(*ARGUMENTS, *arguments, status=1)
    assert "refused Bearer ${oc.env:MY_KEY}" in output
    assert "holds the value of MY_KEY" in output
    assert_no_secret_stored(workspace, output)


def test_a_new_credential_keeps_the_key_and_another_variable_changes_it(make_problem, build, table):
    def compute_key(**variables):
        os.environ.update(variables)
        params = {"api_key": "${oc.env:MY_KEY}", "options": "${oc.env:ENGINE}"}
        return problem.compute_key(build("client.make", **params))

    problem = make_problem(table)
    assert compute_key(ENGINE="small") == compute_key(MY_KEY="x") != compute_key(ENGINE="large")


def test_credential_names_are_detected():
    assert all(map(is_credential_name, ["key", "apiKey", "HF_TOKEN", "db_password", "secret"]))
    assert not any(map(is_credential_name, ["sort_key", "max_tokens", "token_pattern", "monkey"]))


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ("${oc.decode:${oc.env:ENGINE}}", KEY),
        ("${oc.decode:${oc.env:DEPTH}}-${oc.env:ENGINE}", KEY),
        (f"${{oc.env:UNSET_TOKEN,{KEY}}}", KEY),
        ({"api_keys": [KEY]}, KEY),
        ({"credentials": {"value": KEY}}, KEY),
        ({"password": 73019264}, "73019264"),
        (f"host=db password={PASSWORD}", PASSWORD),
        ({"X-Caller": f"Bearer {KEY}"}, KEY),
    ],
)
def test_a_secret_is_detected_in_any_syntax(value, secret):
    os.environ.update(ENGINE=KEY, DEPTH="3")
    assert secret not in str(resolve_parameters({"options": value}))


def test_settings_beside_a_secret_keep_their_types():
    os.environ.update(DEPTH="3")
    auth = {"_target_": "client.Auth", "retries": 3, "verify": True}
    params = {"auth": auth, "max_tokens": 4096, "depth": "${oc.decode:${oc.env:DEPTH}}"}
    assert resolve_parameters(params) == {**params, "depth": 3}


def test_a_list_is_decoded_unless_it_holds_a_credential():
    os.environ.update(DEPTH="3")
    assert resolve_parameters({"sizes": "${oc.decode:'[${oc.env:DEPTH},2]'}"}) == {"sizes": [3, 2]}
    with pytest.raises(MarsError, match="may be a secret"):
        resolve_parameters({"callers": "${oc.decode:'[${oc.env:MY_KEY}]'}"})


def test_a_setting_beside_a_secret_can_be_swept():
    command = read_command(["-m", "models.llm.auth.scheme=basic,digest"])
    assert command.overrides == ["++models.llm.auth.scheme=basic,digest"]


def resolve_parameters(parameters):
    models = OmegaConf.create(mask_secrets({"llm": parameters}))
    return OmegaConf.to_container(models, resolve=True)["llm"]
