"""Where a comparison's metadata was read from, so that a renewal can read it again."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.row_values import get_row_values
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.comparison_reuse import compute_metadata_digest
from mars_mlflow.tracking.digests import compute_weights_digest

type Reader = Literal["data", "holdout", "training"]


@dataclass(frozen=True)
class MetadataSource:
    """A local file, and the options with which `reader` read it. Holds none of its values."""

    reader: Reader
    path: str
    options: Mapping[str, Any]


def describe_source(reader: Reader, data: object, **options: Any) -> MetadataSource | None:
    """Return the source for `data`, or None if it is not a path."""
    if not isinstance(data, str | Path):
        return None
    return MetadataSource(reader, str(Path(data).expanduser().absolute()), options)


def compute_comparison_weights_digest(comparison: Comparison) -> str:
    test_set = comparison.predictions.test_set
    return compute_weights_digest(test_set.ids, get_row_values(test_set))


def build_metadata_tags(comparison: Comparison, source: MetadataSource | None) -> dict[str, str]:
    """Return the tag that records the digest and the source of the comparison's metadata."""
    record = {
        "digest": compute_metadata_digest(comparison),
        "weights": compute_comparison_weights_digest(comparison),
        "by": comparison.segment_by,
        "show": comparison.show,
        "source": asdict(source) if source else None,
    }
    return {schema.METADATA: json.dumps(record, default=str)}
