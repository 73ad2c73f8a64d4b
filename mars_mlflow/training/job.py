"""The typed options of a training job, converted from Hydra's config."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from mars_mlflow.errors import MarsError

_OPTIONS_BY_KIND = {
    "holdout": ("seed", "test_size"),
    "random": ("seed", "test_size"),
    "cv": ("seed", "folds", "column", "keep_copies"),
    "group": ("seed", "test_size", "column", "keep_copies"),
    "time": ("test_size", "column", "keep_copies"),
    "file": ("path", "keep_copies"),
}


@dataclass(frozen=True)
class SplitOptions:
    kind: str = "holdout"
    seed: int = 0
    test_size: float = 0.25
    folds: int = 5
    column: str | None = None
    path: str | None = None
    keep_copies: bool = False
    """Also train on duplicates of test rows that a group, time or file split separates."""

    def __post_init__(self) -> None:
        if self.kind not in _OPTIONS_BY_KIND:
            kinds = ", ".join(_OPTIONS_BY_KIND)
            raise MarsError(f"split must be one of {kinds}; got {self.kind!r}.")
        for key in ("column", "path"):
            if getattr(self, key) and key not in _OPTIONS_BY_KIND[self.kind]:
                raise MarsError(f"split={self.kind} takes no {key}. Remove split.{key}.")
        _check_boolean("split.keep_copies", self.keep_copies)
        _check_seed("split.seed", self.seed)
        if not isinstance(self.test_size, float) or not 0 < self.test_size < 1:
            raise MarsError(
                f"split.test_size must be in (0, 1); got {self.test_size!r}. "
                "Give a fraction of the rows, such as 0.25."
            )
        if not isinstance(self.folds, int) or self.folds < 2:
            raise MarsError(f"split.folds must be an integer >= 2; got {self.folds!r}.")
        if self.kind in ("group", "time") and not self.column:
            raise MarsError(f"split={self.kind} needs a column. Add split.column=NAME.")
        if self.kind == "file" and not self.path:
            raise MarsError("split=file needs the test file. Add split.path=FILE.")

    @property
    def settings(self) -> dict[str, Any]:
        """The options that this kind of split uses."""
        values = {key: getattr(self, key) for key in ("kind", *_OPTIONS_BY_KIND[self.kind])}
        return {key: value for key, value in values.items() if value or key == "seed"}


@dataclass(frozen=True)
class EstimatorOptions:
    code: str
    config: Mapping[str, Any]
    """`_target_` and its arguments."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The part of `config` that differs from the model's YAML file."""
    added_keys: frozenset[str] = frozenset()
    """The keys of `overrides` that the file does not have at all."""
    search_path: tuple[Path, ...] = ()
    """Directories in which to search for a user's `_target_`."""

    def __post_init__(self) -> None:
        _check_boolean(f"models.{self.code}._preprocess_", self.config.get("_preprocess_", True))


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The options of `read_dataset` that a job sets."""

    target: str | None = None
    positive: str | None = None
    id_column: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    """Columns to use as features, although they look like identifiers or like the target."""
    na_is_class: bool | None = None
    weight_column: str | None = None
    count_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Job(DatasetOptions):
    """One set of classifiers on one split of one data set."""

    dataset: Path
    models: tuple[EstimatorOptions, ...]
    split: SplitOptions = field(default_factory=SplitOptions)
    seed: int = 0
    compare: bool = True
    budget: int | float | None = None
    by: tuple[str, ...] = ()
    """Columns whose segments the report scores."""
    show: tuple[str, ...] = ()
    """Columns whose values may appear in the report."""
    objective: str | None = None
    display_name: str | None = None
    """The data set's name, if it differs from the file name, as for an upload."""

    def __post_init__(self) -> None:
        _check_seed("seed", self.seed)
        _check_boolean("compare", self.compare)
        if self.na_is_class is not None:
            _check_boolean("na_is_class", self.na_is_class)
        is_positive = isinstance(self.budget, int | float) and self.budget > 0
        if self.budget is not None and not is_positive:
            raise MarsError(f"budget must be a count or a fraction > 0; got {self.budget!r}.")

    @property
    def read_options(self) -> dict[str, Any]:
        """The options for reading the table that are set."""
        values = {x.name: getattr(self, x.name) for x in fields(DatasetOptions)}
        return {name: value for name, value in values.items() if value not in (None, ())}


def _check_boolean(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise MarsError(f"{key} must be true or false; got {value!r}.")


def _check_seed(key: str, seed: object) -> None:
    if not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise MarsError(f"{key} must be an integer in [0, {2**32 - 1}]; got {seed!r}.")
