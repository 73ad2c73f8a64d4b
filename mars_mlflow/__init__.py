"""MARS scores: does a classifier find what the others miss?"""

from typing import TYPE_CHECKING, Any

from mars_mlflow.errors import MarsError
from mars_mlflow.imports import import_without_gc
from mars_mlflow.mlflow_settings import apply_mlflow_settings

if TYPE_CHECKING:
    from mars_mlflow.comparison.result import Comparison
    from mars_mlflow.ensemble.plan import Plan
    from mars_mlflow.workflows.combining.plan_runs import log_plan
    from mars_mlflow.workflows.comparing.arrays import compare
    from mars_mlflow.workflows.comparing.runs import compare_runs
    from mars_mlflow.workflows.comparing.tables import compare_table
    from mars_mlflow.workflows.evaluating.from_python import evaluate
    from mars_mlflow.workflows.importing import log_predictions
    from mars_mlflow.workflows.integrations.mlflow_metrics import make_mlflow_metrics
    from mars_mlflow.workflows.integrations.sklearn_scorer import make_scorer
    from mars_mlflow.workflows.sampling.drawing import draw_sample

__version__ = "0.3.0"

__all__ = [
    "Comparison",
    "MarsError",
    "Plan",
    "compare",
    "compare_runs",
    "compare_table",
    "draw_sample",
    "evaluate",
    "log_plan",
    "log_predictions",
    "make_mlflow_metrics",
    "make_scorer",
]

# Imported on first use, so that scoring a file does not import MLflow.
_MODULE_BY_NAME = {
    "Comparison": "comparison.result",
    "Plan": "ensemble.plan",
    "compare": "workflows.comparing.arrays",
    "compare_runs": "workflows.comparing.runs",
    "compare_table": "workflows.comparing.tables",
    "draw_sample": "workflows.sampling.drawing",
    "evaluate": "workflows.evaluating.from_python",
    "log_plan": "workflows.combining.plan_runs",
    "log_predictions": "workflows.importing",
    "make_mlflow_metrics": "workflows.integrations.mlflow_metrics",
    "make_scorer": "workflows.integrations.sklearn_scorer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with apply_mlflow_settings():  # MLflow sets up its telemetry on import.
        return getattr(import_without_gc(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
