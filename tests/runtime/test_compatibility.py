"""The runtime works under any package name, on Python 3.11 and with few libraries."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mars_mlflow import runtime

ROOT = Path(runtime.__file__).parent
FILES = sorted(ROOT.rglob("*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.relative_to(ROOT).as_posix())
def test_module_has_python_3_11_syntax_and_relative_imports(file):
    tree = ast.parse(file.read_bytes(), feature_version=(3, 11))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert "mars_mlflow" not in ast.unparse(node)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "map":
            assert not node.keywords, "map(strict=) needs Python 3.14"
    if file.name == "__init__.py":
        assert len(tree.body) == 1, "Models do not ship __init__.py, so it holds only a docstring"


def run_with_renamed_runtime(python, script, directory):
    shutil.copytree(ROOT, directory / "renamed", ignore=shutil.ignore_patterns("__pycache__"))
    script = f"import sys; sys.modules['mars_mlflow'] = None\n{script}"
    process = subprocess.run([python, "-c", script], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.slow
def test_every_module_imports_on_python_3_11_with_pandas_2(tmp_path):
    if not (mlflow_command := os.environ.get("MARS_OLD_MLFLOW")):
        pytest.skip("needs MARS_OLD_MLFLOW, whose environment has Python 3.11 and pandas 2")
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in FILES]
    script = "\n".join(f"import renamed.{module}" for module in modules)
    run_with_renamed_runtime(Path(mlflow_command).with_name("python"), script, tmp_path)


@pytest.mark.slow
def test_worker_imports_with_only_mlflow_numpy_and_pandas(tmp_path):
    script = (
        "sys.modules.update(dict.fromkeys(['pyarrow', 'scipy', 'sklearn']))\n"
        "import renamed.inference.worker"
    )
    run_with_renamed_runtime(sys.executable, script, tmp_path)
