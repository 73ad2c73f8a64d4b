"""The role of each column, as a plain value: column names and classes, and no rows.

Roles that are inferred from a sample of a table hold for all of its rows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import ScoreKind
from mars_mlflow.data.row_values import STORED_ROLES
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.layouts.profiles import LabelSpace
from mars_mlflow.runtime.parsing.values import normalize_column_name


class RoleSpec(NamedTuple):
    description: str
    """For the note that lists the roles."""
    option: str | None = None
    """The field of `ReadOptions` that names the column."""
    default_names: Sequence[str] = ()
    """Without the option, a column with one of these names has the role."""


ROW_ROLES = {
    "true": RoleSpec("the true labels", "true_column"),
    "id": RoleSpec("the row id", "id_column", column_names.UNAMBIGUOUS_ID),
    "classifier": RoleSpec("the classifiers' names"),
    "time": RoleSpec("the time"),
    **{
        role: RoleSpec(x.description, x.option, [normalize_column_name(x.default_name)])
        for role, x in STORED_ROLES.items()
    },
}
"""Roles with one value per row, in a table of predictions or of true labels.

An entry is all that assigns, validates and reports a role, and excludes its column from the
classifiers. `select_by_id`, of `PredictionTable` and of `TruthTable`, returns its values.
"""


@dataclass(frozen=True)
class ScoreColumns:
    """Columns that follow one naming convention, by class. The key None is an unlabeled score."""

    by_class: Mapping[str | None, str]
    kind: ScoreKind | None = None


@dataclass(frozen=True)
class PredictionColumns:
    """The columns of one classifier: its labels, its scores, or both."""

    labels: str | None
    scores: Sequence[ScoreColumns] = ()

    @property
    def score_names(self) -> list[str]:
        return list_score_names(self.scores)


@dataclass(frozen=True)
class Roles:
    columns: Mapping[str, str]
    """The column of each of `ROW_ROLES` that the table has, and that of "family"."""
    label_space: LabelSpace
    predictions: Mapping[str, PredictionColumns] = field(default_factory=dict)
    """By classifier in a wide table; else under "", since the rows or the file give the name."""
    list_columns: Sequence[str] = ()
    """Columns of lists. Item `i` of `name` is the column `name_i` in `predictions`."""
    is_guessed: bool = False
    """Whether the classifiers of a wide table were inferred, and not named by an option."""

    @property
    def is_wide(self) -> bool:
        return "" not in self.predictions

    @property
    def prediction_names(self) -> list[str]:
        """The columns of predicted labels and of scores."""
        names = (name for x in self.predictions.values() for name in (x.labels, *x.score_names))
        return [*filter(None, names), *self.list_columns]

    @property
    def assigned_names(self) -> set[str | None]:
        return {*self.columns.values(), *self.prediction_names}

    def describe(self, hidden: Collection[str]) -> list[str]:
        """Return the note on which column has which role, omitting the `hidden` columns."""
        predictions = self.predictions.values()
        names = {spec.description: [self.columns.get(role)] for role, spec in ROW_ROLES.items()}
        label_role = "classifiers" if self.is_wide else "the predicted labels"
        names[label_role] = [x.labels for x in predictions]
        names["scores"] = [name for x in predictions for name in x.score_names]
        visible = {role: [x for x in each if x and x not in hidden] for role, each in names.items()}
        parts = [f"{quote_names(x, 12)} as {role}" for role, x in visible.items() if x]
        return [f"Took {'; '.join(parts)}."] if parts else []


def list_score_names(scores: Sequence[ScoreColumns]) -> list[str]:
    return [name for group in scores for name in group.by_class.values()]
