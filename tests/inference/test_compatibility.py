import pickle
import platform

import cloudpickle
import pytest
import sklearn
import yaml
from sklearn.dummy import DummyClassifier

from mars_mlflow.errors import MarsError
from mars_mlflow.inference.compatibility import check_python_version
from mars_mlflow.inference.failures import get_result


def write_model(directory, python_version, content):
    directory.mkdir(parents=True, exist_ok=True)
    flavors = {"python_function": {"python_version": python_version}}
    (directory / "MLmodel").write_text(yaml.safe_dump({"flavors": flavors}))
    (directory / "model.pkl").write_bytes(content)


@pytest.mark.parametrize("protocol", [2, 5])
def test_only_bytecode_of_another_minor_version_is_rejected(tmp_path, protocol):
    bytecode = cloudpickle.dumps(lambda rows: rows, protocol)
    write_model(tmp_path, "3.11.7", pickle.dumps(DummyClassifier(), protocol))
    minor_version = platform.python_version().rpartition(".")[0]
    write_model(tmp_path / "artifacts" / "member", f"{minor_version}.99", bytecode)
    check_python_version(tmp_path)

    write_model(tmp_path / "artifacts" / "member", "3.12.1", bytecode)
    with pytest.raises(MarsError, match=r"Python 3\.12\.1") as error:
        check_python_version(tmp_path)
    assert error.value.fixes[0].options == {"env_manager": "uv"}


def test_a_failure_names_the_library_versions_that_differ(tmp_path):
    reply = {"error": "AttributeError", "text": "no attribute 'tree_'", "step": "predict"}
    (tmp_path / "requirements.txt").write_text(f"scikit-learn=={sklearn.__version__}\n")
    with pytest.raises(MarsError) as error:
        get_result(reply, tmp_path)
    assert not error.value.fixes

    (tmp_path / "requirements.txt").write_text("scikit_learn==1.2.2\n")
    with pytest.raises(MarsError, match=r"scikit-learn 1\.2\.2 \(installed: 1\.") as error:
        get_result(reply, tmp_path)
    assert error.value.fixes[0].options == {"env_manager": "uv"}
