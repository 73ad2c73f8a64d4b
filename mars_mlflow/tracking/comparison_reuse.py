"""Detect that a stored comparison run has the same inputs and can be reused."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow.entities import Run

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.groups import Groups
from mars_mlflow.data.testset import TestSet
from mars_mlflow.hashing import hash_repr
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.artifacts import list_file_sizes
from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.comparison_runs import COHORT_FILE, Destination

_LIBRARIES = ("numpy", "pandas", "scipy", "plotly")
_CHECKSUMMED_FIELDS = ("predictions", "score_cache", "y_true", "y_pred", "scores")
"""The fields that the checksums of the classifier runs already cover."""


def _compute_code_digest() -> str:
    """Hash the source files, because a checkout can change without a version bump."""
    digest = hashlib.sha256(repr([metadata.version(name) for name in _LIBRARIES]).encode())
    for file in sorted(Path(__file__).parents[1].rglob("*")):
        if "__pycache__" not in file.parts and file.is_file():
            digest.update(file.read_bytes())
    return digest.hexdigest()


# Computed at import: after an upgrade, a running notebook still executes the code that it loaded.
_CODE_DIGEST = _compute_code_digest()


def compute_inputs_digest(
    comparison: Comparison, runs: Sequence[ClassifierRun], *others: object
) -> str:
    """Hash everything that determines a comparison's metrics and report."""
    sources = [(run.run_id, run.checksum, sorted(run.params.items())) for run in runs]
    digest = hashlib.sha256(repr((_CODE_DIGEST, sources, others)).encode())
    for instance in (comparison, comparison.predictions):
        for field in fields(instance):
            if field.name not in _CHECKSUMMED_FIELDS:
                digest.update(_serialize_value(getattr(instance, field.name)))
    return digest.hexdigest()[:32]


def compute_metadata_digest(comparison: Comparison) -> str:
    """Hash the names, types and values of the metadata that rules and segments come from."""
    content = _serialize_value(comparison.predictions.test_set.metadata)
    return hashlib.sha256(content).hexdigest()[:32]


def build_reuse_tags(inputs_digest: str, directory: Path) -> dict[str, str]:
    """Return the tag by which `find_comparison` recognizes the run that stores `directory`."""
    sizes = {file.name: file.stat().st_size for file in directory.iterdir()}
    return {schema.KEY: _build_key(inputs_digest, {COHORT_FILE: 0, **sizes})}


def find_comparison(destination: Destination, inputs_digest: str) -> Run | None:
    """Return the latest comparison run, if it has `inputs_digest` and its files are complete.

    An earlier run is never reused, because users and programs treat the latest as current.
    """
    store, query = destination.store, f"tags.{schema.ROLE} = 'comparison'"
    matches = store.search_runs([destination.experiment_id], query, max_results=1)
    run = None if destination.project_run else next(matches, None)
    if run is None or run.info.status != "FINISHED":
        return None
    if not (key := run.data.tags.get(schema.KEY, "")).startswith(inputs_digest):
        return None
    sizes = list_file_sizes(store.uri, run.info.artifact_uri)
    return run if key == _build_key(inputs_digest, sizes) else None


def _build_key(inputs_digest: str, sizes: Mapping[str, int | None]) -> str:
    # The cohort file is uploaded separately from the directory, so its size is ignored.
    files = sorted((name, 0 if name == COHORT_FILE else size) for name, size in sizes.items())
    return f"{inputs_digest} {hash_repr(files, 8)}"


def _serialize_value(value: object) -> bytes:
    """Return `repr(value)`, or a hash of all elements where `repr` would truncate."""
    if isinstance(value, TestSet | Groups):
        return b"".join(_serialize_value(getattr(value, x.name)) for x in fields(value))
    if isinstance(value, pd.DataFrame):
        return b"".join(_serialize_value(name) + _serialize_value(x) for name, x in value.items())
    if isinstance(value, pd.Series | pd.Index):
        hashable = value.map(repr) if value.dtype == object else value
        value_hashes = pd.util.hash_pandas_object(hashable, index=False).to_numpy()
        categories = _serialize_value(getattr(value.dtype, "categories", None))
        return repr(value.dtype).encode() + categories + _serialize_value(value_hashes)
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).digest()
    return f"{value!r}\n".encode()
