"""Find the model of each member of a plan, and the options with which it was evaluated."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.inference.sources import is_store_uri, resolve_location, resolve_store_uri
from mars_mlflow.runtime.ensemble.member_predictor import MemberConfig
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.lineage import get_dataset_inputs
from mars_mlflow.tracking.models import find_model_uri
from mars_mlflow.tracking.store import Store

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_STORED_OPTIONS = {
    "features": "features",
    "threshold": "threshold",
    "labels": "labels",
    "abstain": "abstain",
    "converted": "is_converted",
    "logits": "logits",
}
"""Key in the tag `schema.MODEL_OPTIONS` to field of `MemberConfig`."""
_CONVERSION_NOTE = re.compile(r"in each prediction, and converted them|as logits[:,]")
"""In the notes that 0.2.0 stored."""


@dataclass(frozen=True)
class MemberModel:
    source: Any
    """A URI of one exact model, or a fitted estimator."""
    config: MemberConfig
    run: Run | None
    """The run that holds its predictions."""


def find_member_models(
    store: Store, plan: Plan, models: Mapping[str, Any], features: Sequence[str] | None = None
) -> dict[str, MemberModel]:
    """Return each member's entry in `models`, or else its run's model. Omit one with neither."""
    members = {}
    for name in plan.members:
        source, config, origin = models.get(name), MemberConfig(), plan.origins.get(name, "")
        run = store.client.get_run(origin) if _RUN_ID.fullmatch(origin) else None
        options = json.loads(run.data.tags.get(schema.MODEL_OPTIONS, "{}")) if run else {}
        if run and not options.get("multilabel"):  # A served plan needs one label per row.
            config = _parse_config(run, options)
            if source is None:
                source = run.data.tags.get(schema.MODEL) or find_model_uri(store, origin)
        if isinstance(source, str | Path):
            uri = str(source)
            source = (
                resolve_store_uri(store.client, uri) if is_store_uri(uri) else resolve_location(uri)
            ).uri
        if source is not None:
            config = replace(config, features=list(features or config.features or ()) or None)
            members[name] = MemberModel(source, config, run)
    return members


def _parse_config(run: Run, options: Mapping[str, Any]) -> MemberConfig:
    fields = {name: options[key] for key, name in _STORED_OPTIONS.items() if key in options}
    if "abstain" not in options and run.data.tags.get(schema.FORMAT_TAG) == "2":
        # 0.2.0 stored "converted" as true for every model that abstained.
        fields["is_converted"] = bool(_CONVERSION_NOTE.search(run.data.tags.get(schema.NOTES, "")))
    column_types = {
        column["name"]: column["type"]
        for dataset_input in get_dataset_inputs(run)
        for column in json.loads(dataset_input.dataset.schema or "{}").get("mlflow_colspec") or ()
        if "name" in column
    }
    return MemberConfig(**fields, column_types=column_types)
