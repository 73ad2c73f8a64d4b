"""Save a classifier that parses raw input values as an MLflow model directory."""

from collections.abc import Collection, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlflow.sklearn
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema
from numpy.typing import NDArray

from mars_mlflow.serialization.pickling import dump_model
from mars_mlflow.serialization.runtime_package import write_modules


def save_classifier(
    model: Any,
    directory: Path,
    *,
    columns: Sequence[Sequence[str | int]],
    classes: NDArray[Any],
    requirements: Sequence[str],
    secrets: Mapping[str, str] | None = None,
) -> None:
    """Save `model` to `directory`. `columns` lists the accepted names of each input."""
    required = {name: len(names) == 1 for names in columns for name in names}
    mlflow.sklearn.save_model(
        SimpleNamespace(predict=None),  # A placeholder; its pickle is replaced below.
        str(directory),
        signature=build_signature(required, classes),
        # Unlike skops, it serializes user-defined classes and the input parsers.
        serialization_format="cloudpickle",
        # Explicit, because MLflow takes seconds to infer them.
        pip_requirements=[*requirements, f"cloudpickle=={metadata.version('cloudpickle')}"],
    )
    write_portable_pickle(model, directory, secrets)


def write_portable_pickle(
    model: Any, model_directory: Path, secrets: Mapping[str, str] | None = None
) -> None:
    """Replace the pickle that `mlflow.sklearn` or `mlflow.pyfunc` saved in `model_directory`.

    The runtime modules that `model` needs become the model's `code`, as with `code_paths`.
    """
    manifest = Model.load(model_directory)
    pyfunc_flavor = manifest.flavors["python_function"]
    file_name = pyfunc_flavor.get("python_model") or pyfunc_flavor["model_path"]
    with (model_directory / file_name).open("wb") as stream:
        module_names = dump_model(model, stream, secrets)
    if module_names:
        write_modules(module_names, model_directory / "code")
        for flavor in manifest.flavors.values():
            flavor["code"] = "code"
    files = [path for path in model_directory.rglob("*") if path.is_file()]
    manifest.model_size_bytes = sum(file.stat().st_size for file in files)
    manifest.save(str(model_directory / "MLmodel"))


def build_signature(
    required: Mapping[Any, bool], classes: NDArray[Any], string_names: Collection[Any] = ()
) -> ModelSignature:
    """Declare inputs as `AnyType`: pandas infers dtypes per batch, and MLflow enforces types.

    `double` would reject a batch of integers, `long` one with a missing value, and `string` the
    code 01. `string_names` are the inputs that the scoring server must read from CSV as text.
    """
    # Integer names go first: MLflow treats the name 0 as unset and substitutes the input's index.
    names = sorted(required, key=lambda name: name if isinstance(name, int) else len(required))
    types: Any = {name: "string" if name in string_names else AnyType() for name in names}
    inputs: Any = [ColSpec(types[x], x, required=required[x] and isinstance(x, str)) for x in names]
    output = {"b": "boolean", "i": "long"}.get(classes.dtype.kind, "string")
    return ModelSignature(Schema(inputs), Schema([ColSpec(output)]))
