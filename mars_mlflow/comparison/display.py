"""Rendering and saving of results: this layer's only calls into report/.

The import is lazy and results are typed `Any`, since report/ depends on this package.
"""

from pathlib import Path
from types import ModuleType
from typing import Any


def render_comparison_html(result: Any) -> str:
    return _import_notebook().render_comparison(result)


def render_decision_html(kind: str, decision: Any) -> str:
    return _import_notebook().render_decision(kind, decision)


def build_figure(result: Any, chart: str, **options: object) -> Any:
    return _import_notebook().build_plotly_figure(result, chart, **options)


def save_comparison(result: Any, output_directory: str | Path, *, images: bool) -> Path:
    return _import_notebook().save(result, Path(output_directory).expanduser(), images=images)


def save_plan(plan: Any, file: Path) -> None:
    _import_notebook().save_plan(plan, file)


def _import_notebook() -> ModuleType:
    from mars_mlflow.report import notebook

    return notebook
