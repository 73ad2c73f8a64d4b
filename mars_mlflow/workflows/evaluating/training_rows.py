"""Find the rows of a table that a model was trained on, from the records of its run."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from mlflow.data.digest_utils import compute_numpy_digest, compute_pandas_digest
from mlflow.entities import DatasetInput, Run

from mars_mlflow.data.predictions import Mask
from mars_mlflow.errors import MarsError
from mars_mlflow.inference.sources import find_run
from mars_mlflow.io.datasets.dataset import Dataset, read_dataset
from mars_mlflow.io.datasets.external_test_set import read_test_file
from mars_mlflow.io.datasets.holdout import Holdout
from mars_mlflow.runtime.classifier.training_rows import TrainingRowHashes
from mars_mlflow.runtime.parsing.values import normalize_column_name, parse_column
from mars_mlflow.tracking.classifier_runs import ClassifierRun, LoadedRun, load_run
from mars_mlflow.tracking.lineage import get_dataset_inputs
from mars_mlflow.tracking.store import Store

_TRAINING_CONTEXTS = ("train", "training")
_NO_RECORD_MESSAGE = (
    "it was trained by mars-mlflow 0.1.0, which kept no record of the training rows"
)


def find_training_rows(
    store: Store, reply: Mapping[str, Any], run_id: str | None, holdout: Holdout, features: Any
) -> Mask:
    """Use the model's own record of its training rows in `reply`, or else that of its run."""
    content = reply["training_mask"]
    if content is not None and (mask := np.frombuffer(content, bool)).any():
        return mask
    has_store = not store.path or store.path.exists()
    run = find_run(store.client, run_id) if run_id and has_store else None
    if content is None:  # A model from version 0.1.0.
        return _infer_training_mask(store, run, holdout)
    row_count = count_training_rows(run, holdout, reply["features"] or features) if run else 0
    return np.arange(len(holdout.ids)) < row_count


def count_training_rows(run: Run, holdout: Holdout, features: Sequence[str]) -> int:
    """Return how many leading rows of `holdout` have the digest of the training data of `run`.

    Autologging records it. `features` are the model's columns, for a dataset that was an array.
    """
    row_counts = [0]
    for dataset_input in get_dataset_inputs(run):
        tags = {tag.key: tag.value.lower() for tag in dataset_input.tags}
        if tags.get("mlflow.data.context") not in _TRAINING_CONTEXTS:
            continue
        dataset = dataset_input.dataset
        # Other kinds of dataset, and other columns than the table's, have no matching digest.
        with suppress(KeyError, TypeError, ValueError):
            profile = json.loads(dataset.profile or "{}")
            row_count = int(profile.get("num_rows") or profile["features_shape"][0])
            if row_count <= len(holdout.parsed):
                digests = _compute_digests(dataset_input, holdout, features, row_count)
                row_counts += [row_count] * (dataset.digest in digests)
    return max(row_counts)


def _compute_digests(
    logged: DatasetInput, holdout: Holdout, features: Sequence[str], row_count: int
) -> Iterator[str]:
    """Yield the digest of the first `row_count` rows in each form that training may have used."""
    columns = json.loads(logged.dataset.schema or "{}").get("mlflow_colspec")
    labels = pd.Series(holdout.labels[:row_count])
    targets = [labels.to_numpy(object), labels.cat.codes.to_numpy("int64")]
    with suppress(ValueError):
        targets += [pd.to_numeric(targets[0]), targets[0].astype(float)]
    for frame in _read_frames(holdout, row_count):
        if columns is None:
            array = frame[list(features)].to_numpy()
            for values, target in product(_convert_array(array), [None, *targets]):
                yield compute_numpy_digest(values, target)
            continue
        names = [column["name"] for column in columns]
        single_precision = {x["name"]: "float32" for x in columns if x["type"] == "float"}
        # The digest covers the index, which a file keeps only as a column of ids.
        indexes = frame.index, holdout.ids[:row_count]
        for index, target in product(indexes, targets[: None if holdout.target in names else 1]):
            typed = frame.assign(**{holdout.target: target})[names].astype(single_precision)
            yield compute_pandas_digest(typed.set_axis(index))


def _read_frames(holdout: Holdout, row_count: int) -> Iterator[pd.DataFrame]:
    yield holdout.parsed.head(row_count)
    if holdout.path and holdout.path.suffix == ".csv":  # pandas may round a last digit otherwise.
        yield pd.read_csv(holdout.path.expanduser(), nrows=row_count, low_memory=False)


def _convert_array(array: Any) -> Iterator[Any]:
    yield array
    if array.dtype.kind in "biuf":
        yield array.astype("float32")
        yield np.nan_to_num(array.astype("float32"))  # XGBoost logs its sparse copy.


def _infer_training_mask(store: Store, run: Run | None, holdout: Holdout) -> Mask:
    """Return a mask of shape (rows,) from the training file. Raise `MarsError` if unavailable."""
    loaded = run and load_run(store, ClassifierRun.from_run(run))
    if not (run and isinstance(loaded, LoadedRun) and loaded.run.data):
        raise MarsError(f"{_NO_RECORD_MESSAGE}, and no run records them. Train it again")
    training = next(_find_training_tables(run, loaded.run, holdout), None)
    if training is None:
        raise MarsError(
            f"{_NO_RECORD_MESSAGE}. Put {loaded.run.dataset}, unchanged, in the working "
            "directory. If it is there, this version parses some of its values differently, so "
            "train the model again"
        )
    # After cross-validation, and with a test file, the model was fitted on the whole table.
    is_fitted_on_all_rows = loaded.run.params.get("split.kind") in ("cv", "file")
    test_mask = training.ids.isin([] if is_fitted_on_all_rows else loaded.rows.ids)
    column_names = {normalize_column_name(name): name for name in holdout.parsed}
    features = {}
    for name, format in training.formats.items():
        column_name = column_names[normalize_column_name(name)]
        is_text = format.kind != "number" and column_name in holdout.written
        table = holdout.written if is_text else holdout.parsed
        features[name] = parse_column(table[column_name], format)
    return TrainingRowHashes(training.features[~test_mask]).contains(pd.DataFrame(features))


def _find_training_tables(run: Run, trained: ClassifierRun, holdout: Holdout) -> Iterator[Dataset]:
    """Yield the candidate files whose content hash matches the one that the run recorded."""
    params = trained.params
    logged_uris = [json.loads(x.dataset.source)["uri"] for x in get_dataset_inputs(run)]
    roles = {x: params[x] for x in ("target", "id_column") if params.get(x, "None") != "None"}
    for path in dict.fromkeys(filter(None, [holdout.path, *logged_uris, trained.dataset])):
        with suppress(MarsError):
            data = read_dataset(path, target=roles["target"], id_column=roles.get("id_column"))
            content_hash = data.content_hash
            if params.get("split.kind") == "file":
                test = read_test_file(params["split.path"], data, id_column=data.id_column)
                both_hashes = content_hash + test.content_hash
                content_hash = hashlib.sha256(both_hashes.encode()).hexdigest()
            if content_hash == trained.data:
                yield data
