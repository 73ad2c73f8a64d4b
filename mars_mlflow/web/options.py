"""The options of the forms, under the names that the Python API and `Fix` use."""

from dataclasses import replace

from mars_mlflow.option_fields import Option, list_options
from mars_mlflow.options import ComparisonOptions

_DECLARED = {name: x for name, x in list_options(ComparisonOptions).items() if x.label}

OPTIONS = _DECLARED | {
    "sheet": replace(_DECLARED["sheet"], unset="Choose a sheet"),
    "target": Option(
        "The column of class labels.", kind="select", label="Target column", unset="Choose"
    ),
    "drop": Option(
        "Not used as features.", kind="multiselect", label="Columns to drop", unset="None"
    ),
    "keep": Option(
        "Used as features, although they look like identifiers or like the target.",
        kind="multiselect",
        label="Columns to keep",
        unset="None",
    ),
    "na_is_class": Option(
        "With No, rows whose target is NA have no label and are left out.",
        kind="boolean",
        label="NA is a class",
        unset="Ask if ambiguous",
    ),
}

COMPARISON_OPTION_NAMES = tuple(
    dict.fromkeys(["positive", "budget", *(name for name in _DECLARED if name != "sheet")])
)
TRAINING_OPTION_NAMES = (
    *("budget", "id_column", "drop", "keep", "na_is_class", "encoding", "by", "show"),
    *("weight_column", "count_column", "group_column"),
)
"""Excludes the target and the positive class, whose choices depend on the table."""
