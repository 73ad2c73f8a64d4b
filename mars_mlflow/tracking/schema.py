"""Stored tag and file names. Changing the meaning of one requires a new format version."""

import hashlib
import re
from collections.abc import Mapping

FORMAT = 1
MULTILABEL_FORMAT = 2
"""Used only for multilabel runs and runs with abstentions, which format 1 cannot represent."""
LATEST_FORMAT = 3
"""Used only for runs with weights, counts, groups, miss costs or a sample's design."""

FORMAT_TAG = "mars.format"
ROLE = "mars.role"
NAME = "mars.name"
REQUESTED_NAME = "mars.requested_name"
FAMILY = "mars.family"
POSITIVE = "mars.positive"
TEST_SET = "mars.test_set"
DATA = "mars.data"
DATASET = "mars.dataset"
SOURCE = "mars.source"
KEY = "mars.key"
CHECKSUM = "mars.checksum"
VALUES = "mars.values"
FOLDS = "mars.folds"
COLUMNS = "mars.columns"
TEXTS = "mars.texts"
NOTES = "mars.notes"
MODEL = "mars.model"
MODEL_OPTIONS = "mars.model_options"
MODEL_CREATED = "mars.model_created"
TRACED = "mars.traced"
GATE = "mars.gate"
GATE_PROMOTION = "mars.gate.promotion"
GATE_LOCK_PREFIX = "mars.gate.lock."
LOGGED_METRICS = "mars.metrics"
USED = "mars.used"
PROCESS = "mars.process"
ERROR = "mars.error"
COMPARISON = "mars.comparison"
COMPARED_AS = "mars.compared_as"
STAMP = "mars.stamp"
SWEEP = "mars.sweep"
SAMPLE_ARGUMENTS = "mars.sample_arguments"
METADATA = "mars.metadata"

PREDICTIONS_FILE = "predictions.parquet"

_UNSAFE_KEY_CHARACTERS = re.compile(r"[^\w\- ]+")


def is_later_format(tags: Mapping[str, str]) -> bool:
    version = tags.get(FORMAT_TAG, str(FORMAT))
    return not version.isdecimal() or int(version) > LATEST_FORMAT


def to_key_segment(name: str) -> str:
    """Convert `name` to one segment of a metric key. An altered name gets a hash suffix."""
    safe_name = _UNSAFE_KEY_CHARACTERS.sub("_", name)[:80]
    if safe_name == name:
        return name
    return f"{safe_name.strip('_ ')}.{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip(".")
