"""The layout matches docs/development.md, and a wheel includes every package."""

import re
import tomllib

import pytest

from tests.support import ROOT


def test_the_documented_imports_are_the_real_ones():
    graph = pytest.importorskip("grimp").build_graph("mars_mlflow", cache_dir=None)
    layout = (ROOT / "docs/development.md").read_text(encoding="utf-8").partition("## Layout")[2]
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\|(.*)\|$", layout)
    documented = {package: set(re.findall(r"\w+", imports)) for package, imports in rows}

    def has_import(one, other):
        return one != other and graph.direct_import_exists(
            importer=f"mars_mlflow.{one}", imported=f"mars_mlflow.{other}", as_packages=True
        )

    packages = [file.parent.name for file in ROOT.glob("mars_mlflow/*/__init__.py")]
    assert documented == {one: {x for x in packages if has_import(one, x)} for one in packages}


def test_every_package_is_listed_for_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    directories = [
        file.parent.relative_to(ROOT) for file in ROOT.glob("mars_mlflow/**/__init__.py")
    ]
    assert {".".join(x.parts) for x in directories} <= set(
        project["tool"]["setuptools"]["packages"]
    )
