"""Save a plan and its members' models as one self-contained MLflow model."""

import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.inference.sources import download_model
from mars_mlflow.redaction import redact_uris
from mars_mlflow.runtime.classifier.table_classifier import infer_label_types
from mars_mlflow.runtime.ensemble.combined_model import (
    PROBABILITIES_PARAM,
    CombinedModel,
    StackedModel,
)
from mars_mlflow.runtime.ensemble.member_predictor import describe_member_inputs
from mars_mlflow.runtime.ensemble.serialization import to_jsonable
from mars_mlflow.runtime.inference.model_columns import find_columns
from mars_mlflow.runtime.parsing.na_values import PANDAS_NA_VALUES
from mars_mlflow.tracking.model_saving import build_signature, write_portable_pickle
from mars_mlflow.workflows.combining.environment import (
    merge_requirements,
    resolve_python_version,
    write_python_version,
)
from mars_mlflow.workflows.combining.evaluated_table import EvaluatedTable
from mars_mlflow.workflows.combining.members import MemberModel
from mars_mlflow.workflows.evaluating.table_lineage import infer_column_types

type InputSpecs = dict[Any, dict[str, Any]]


@dataclass(frozen=True)
class SavedPlan:
    directory: Path
    member_directories: Mapping[str, Path]
    inputs: InputSpecs
    """As from `MemberPredictor.describe_inputs`, for all members."""
    output_labels: np.ndarray


def save_plan_model(
    plan: Plan,
    members: Mapping[str, MemberModel],
    table: EvaluatedTable | None,
    workers: InferencePool,
    tracking_uri: str,
) -> SavedPlan:
    """Write the model into `workers.temp_directory`. Members are loaded only in a worker."""
    keys = {name: f"member-{index}" for index, name in enumerate(plan.members, 1)}
    directories = {name: workers.temp_directory / key for name, key in keys.items()}
    table_types = infer_column_types(table.parsed, table.written) if table else {}
    configs = {}
    inputs: InputSpecs = {}
    for name, directory in directories.items():
        config = members[name].config
        configs[keys[name]] = config = replace(
            config, column_types=config.column_types or table_types
        )
        with name_member_in_errors(name):
            _fetch_model(members[name].source, directory)
            member_inputs = workers.run(
                describe_member_inputs, directory, asdict(config), tracking_uri=tracking_uri
            )
            if not member_inputs:
                fix = Fix(features=Placeholder("[...]"))
                raise MarsError("it does not name its columns. To list them in order, ", fix)
        _merge_inputs(inputs, member_inputs)
    if table:
        _add_na_words(inputs, table)

    python_version = resolve_python_version(directories, workers.env_manager)
    saved = SavedPlan(workers.temp_directory / "model", directories, inputs, _get_labels(plan))
    model = (StackedModel if plan.is_stack else CombinedModel)(
        to_jsonable(plan.ensemble),
        configs,
        plan.classes,
        plan.positive,
        saved.output_labels.tolist(),
        {name: spec["na_words"] for name, spec in inputs.items()},
    )
    required = {name: spec["required"] for name, spec in inputs.items()}
    string_names = [name for name, spec in inputs.items() if spec["type"] == "string"]
    signature = build_signature(required, saved.output_labels, string_names)
    if plan.is_stack:
        params = ParamSchema([ParamSpec(PROBABILITIES_PARAM, "boolean", default=False)])
        signature = ModelSignature(signature.inputs, signature.outputs, params)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # It would be a user's private row.
        mlflow.pyfunc.save_model(
            str(saved.directory),
            python_model=model,
            artifacts={keys[name]: str(directory) for name, directory in directories.items()},
            signature=signature,
            pip_requirements=merge_requirements(directories, python_version),
            metadata={"members": list(plan.members), "goal": plan.goal, "rule": plan.rule},
        )
    write_python_version(saved.directory, python_version)
    write_portable_pickle(model, saved.directory)
    return saved


@contextmanager
def name_member_in_errors(name: str) -> Iterator[None]:
    """Complete a `MarsError` whose message is a clause about the model of the member `name`."""
    try:
        yield
    except MarsError as error:
        raise MarsError(f'The model of "{name}" cannot be used: ', *error.args, ".") from None


def _fetch_model(source: Any, directory: Path) -> None:
    if isinstance(source, str):
        downloaded = download_model(source, directory.with_suffix(".download"))
        shutil.copytree(downloaded, directory, ignore=shutil.ignore_patterns("__pycache__"))
        return
    try:
        mlflow.sklearn.save_model(source, str(directory), serialization_format="cloudpickle")
        write_portable_pickle(source, directory)
    except Exception as error:  # Pickling runs the estimator's own code.
        raise MarsError(f"it could not be saved: {redact_uris(error)[:300]}") from None


def _merge_inputs(inputs: InputSpecs, member_inputs: InputSpecs) -> None:
    """Add one member's inputs. Text takes precedence, as other types can be parsed from it."""
    for name, spec in member_inputs.items():
        merged = inputs.setdefault(name, spec)
        types = (merged["type"], spec["type"])
        merged["type"] = next((x for x in ("string", "datetime") if x in types), None)
        merged["required"] |= spec["required"]
        merged["na_words"] = sorted({*merged["na_words"], *spec["na_words"]})


def _add_na_words(inputs: InputSpecs, table: EvaluatedTable) -> None:
    """Add the values such as `NA` that the members received as text, as from a DataFrame."""
    for name, column_name in find_columns(inputs, table.parsed.columns, list(inputs)).items():
        if inputs[name]["type"] == "string":
            words = set(table.parsed[column_name].dropna().astype("str")) & set(PANDAS_NA_VALUES)
            inputs[name]["na_words"] = sorted(words.union(inputs[name]["na_words"]))


def _get_labels(plan: Plan) -> np.ndarray:
    if plan.positive is None:
        return infer_label_types(plan.classes)
    others = [label for label in plan.classes if label != plan.positive]
    return infer_label_types(
        [others[0] if len(others) == 1 else f"not {plan.positive}", plan.positive]
    )
