"""Format the command that fits the recommended plan."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.option_fields import format_flags, list_options
from mars_mlflow.options import ComparisonOptions, PlanOptions, RunOptions, StoreOptions

_OPTIONS = list_options(PlanOptions, RunOptions, StoreOptions, ComparisonOptions)
_REPORT_OPTIONS = ("by", "show", "budget")


def format_combine_call(comparison: Comparison) -> str:
    """Return the Python call, or "" if no plan can be fitted."""
    if not (recommendation := comparison.recommendation) or recommendation.goal is None:
        return ""
    keywords = {"members": list(recommendation.members), **recommendation.goal}
    arguments = [*map(repr, recommendation.names), *(f"{k}={x!r}" for k, x in keywords.items())]
    return f"result.combine({', '.join(arguments)})"


def format_combine_command(
    comparison: Comparison,
    options: Mapping[str, Any],
    files: Sequence[str] = (),
    new_names: Mapping[str, str] | None = None,
) -> str:
    """Return a shell command that works in any directory, or "" if no plan can be fitted.

    Args:
        comparison: The source of the recommendation.
        options: The options that select and read the predictions, by field name.
        files: The files of predictions, unless `options` select runs.
        new_names: The names that classifiers have among those runs.
    """
    if not (recommendation := comparison.recommendation) or recommendation.goal is None:
        return ""
    names, members = (
        [(new_names or {}).get(name, name) for name in x]
        for x in (recommendation.names, recommendation.members)
    )
    values = {name: x for name, x in options.items() if name not in _REPORT_OPTIONS}
    if str(values.get("miss_cost", "none")).casefold() != "none":  # A plan has only one goal.
        del values["miss_cost"]
    values |= recommendation.goal
    values |= {k: _to_absolute_path(x) for k, x in values.items() if _OPTIONS[k].kind == "file"}
    arguments = list(format_flags({"members": members, **values}, _OPTIONS))
    arguments += ["--files", *map(_to_absolute_path, files)] if files else []
    has_dash = any(name.startswith("-") for name in names)
    arguments = [*arguments, "--", *names] if has_dash else [*names, *arguments]
    return shlex.join(["mars-mlflow", "combine", *arguments])


def _to_absolute_path(file: str | Path) -> str:
    return str(Path(file).expanduser().absolute())
