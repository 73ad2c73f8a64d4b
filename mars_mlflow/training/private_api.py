"""The part of LightGBM that training needs and that is not public."""

from importlib import import_module
from typing import Any


def list_keyword_parameters(estimator: Any) -> set[str]:
    """Return the parameters, with aliases, that a LightGBM estimator takes through **kwargs."""
    if not type(estimator).__module__.startswith("lightgbm."):
        return set()
    try:
        aliases = import_module("lightgbm.basic")._ConfigAliases._get_all_param_aliases()
    except AttributeError:
        return {"verbose", "deterministic", "force_col_wise"}  # Those of conf/models/lgbm.yaml.
    return {name for names in aliases.values() for name in names}
