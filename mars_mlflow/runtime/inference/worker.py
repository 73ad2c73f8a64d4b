"""The worker process that loads and runs models, so that a crash affects only one model.

It also runs in a model's environment: it needs only MLflow and pandas, and replies with built-in
types, which do not depend on the NumPy version.
"""

import gc
import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

from ..protocol import serve_requests
from .multilabel_predictor import MultilabelPredictor
from .positional import ColumnOrderError
from .predictor import Predictor

Batches = Iterator[tuple[pd.DataFrame, pd.DataFrame]]
_MAX_BATCH_ROWS, _MAX_BATCH_VALUES = 100_000, 5_000_000


def make_batch_slices(row_count: int, column_count: int) -> Iterator[slice]:
    batch_size = min(_MAX_BATCH_ROWS, _MAX_BATCH_VALUES // column_count + 1)
    return (slice(start, start + batch_size) for start in range(0, row_count, batch_size))


def call_with_model(
    function: Callable[..., Any], load: Callable[[], Any], *arguments: object
) -> dict[str, Any]:
    """Return `function(load(), *arguments)` under "result", or the exception that either raised."""
    step = "load"
    try:
        with warnings.catch_warnings(action="ignore"):
            model = load()
            step = "predict"
            return {"result": function(model, *arguments)}
    except ColumnOrderError as error:
        return {"error": "ColumnOrderError", "text": str(error), "features": error.features}
    except (Exception, SystemExit) as error:  # A model's own code may raise anything.
        # MLflow quotes the rows that break a signature, and those are private.
        text, cause = (str(x or "").rpartition("]'. Error: ")[2] for x in (error, error.__cause__))
        return {"error": type(error).__name__, "text": text, "cause": cause, "step": step}


def predict_batches(model: Any, batches: Batches, options: dict[str, Any]) -> dict[str, Any]:
    """Return the model's labels and scores for all rows, and which rows it was trained on."""
    predictor_type = MultilabelPredictor if options.get("multilabel") else Predictor
    features, threshold = options["features"], options["threshold"]
    infer_features = options.get("infer_features", False)
    predictor = predictor_type(model, features, threshold, infer_features=infer_features)
    training_masks: list[Any] = []

    def record_training_rows() -> Batches:
        for batch in batches:
            training_masks.append(predictor.was_trained_on(*batch))
            yield batch

    output = predictor.predict_batches(record_training_rows())
    codes, labels = pd.factorize(output.labels)
    mask = None if training_masks[0] is None else np.concatenate(training_masks).astype(bool)
    return {
        "labels": [str(label) for label in labels],
        "codes": codes.astype("<i4").tobytes(),
        "scores": {label: x.astype("<f8").tobytes() for label, x in output.scores.items()},
        "threshold": output.threshold,
        "logits": output.logits,
        "score_kind": "confidence" if output.is_confidence else None,
        "features": list(predictor.features or ()),
        "notes": list(predictor.notes),
        "training_mask": None if mask is None else mask.tobytes(),
    }


def predict_files(model: Any, paths: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Call `predict_batches` on the files that `save_tables` wrote."""
    return predict_batches(model, read_batches(*paths), options)


def load_model(model_directory: str) -> Any:
    import mlflow.pyfunc

    # Searched, since parsing this file takes MLflow a quarter of the time to load a small model.
    manifest = Path(model_directory, "MLmodel").read_bytes()
    if backend := re.search(rb"keras_backend: (\w+)", manifest):
        os.environ.setdefault("KERAS_BACKEND", backend[1].decode())
    return mlflow.pyfunc.load_model(model_directory, suppress_warnings=True)


def read_batches(*files: str) -> Batches:
    """Iterate over the batches in the `files` that `save_tables` wrote."""
    return _read_pickle(files[0]) if files[0].endswith(".pickle") else _read_arrow(*files)


def _read_pickle(path: str) -> Batches:
    def decode_column(dtype: str, values: Any, categories: list[Any] | None) -> Any:
        if not dtype and any(value is None for value in values):
            return pd.Series(values, dtype=object)  # The inferred str dtype would make None NaN.
        values = np.frombuffer(values, dtype).copy() if dtype else values
        return values if categories is None else pd.Categorical.from_codes(values, categories)

    with Path(path).open("rb") as file:
        while file.peek(1):
            frames = [{name: decode_column(*x[name]) for name in x} for x in pickle.load(file)]
            yield pd.DataFrame(frames[0]), pd.DataFrame(frames[1])


def _read_arrow(*files: str) -> Batches:
    from pyarrow import feather

    parsed, raw_text = (feather.read_table(file, memory_map=True) for file in files)
    for rows in make_batch_slices(*parsed.shape):
        frames = [table[rows].to_pandas() for table in (parsed, raw_text)]
        for frame in frames:
            for name in frame.columns[frame.dtypes == np.dtype(object)]:
                # Arrow converts null to None, but models were trained on pandas' NaN.
                frame[name] = frame[name].where(frame[name].notna(), np.nan)
        yield frames[0], frames[1]


def handle_request(request: tuple[str, str, tuple[Any, ...], str | None], _: object) -> object:
    """Load the requested model, and call the requested function on it."""
    import mlflow

    gc.collect()  # The previous model.
    function_name, model_directory, arguments, tracking_uri = request
    if tracking_uri:
        mlflow.set_tracking_uri(tracking_uri)
    search_path = list(sys.path)
    load = partial(load_model, model_directory)
    reply = call_with_model(resolve_name(function_name), load, *arguments)
    sys.path[:] = [x for x in sys.path if x in search_path or not _has_only_runtime(x)]
    # The next model may bring other code under the same module names, or need another backend.
    return {**reply, "needs_restart": sys.path != search_path or "keras" in sys.modules}


def _has_only_runtime(code_directory: str) -> bool:
    """Return whether all its packages are named by content hash, and so shadow no other model's."""
    names = [path.name for path in Path(code_directory).glob("*")]
    return bool(names) and all(name.startswith("mars_runtime_") for name in names)


def main() -> None:
    gc.disable()  # The imports allocate about a million permanent objects.
    for module in ("mlflow.pyfunc", *sys.argv[1:]):
        import_module(module)
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    serve_requests(handle_request)


if __name__ == "__main__":
    main()
