"""The name, parameters and provenance of a classifier. Importing it loads no scikit-learn."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mars_mlflow.runtime.classifier.credentials import find_env_variables, redact_secrets
from mars_mlflow.training.job import EstimatorOptions
from mars_mlflow.training.provenance import CodeProvenance, trace_imports


@dataclass(frozen=True)
class Classifier:
    options: EstimatorOptions
    seed: int
    provenance: CodeProvenance
    estimator: Any = None
    """None in the result of `describe_without_building`."""

    @property
    def name(self) -> str:
        """The code, followed by any overrides: `rf(max_depth=4)`."""
        code, overrides = self.options.code, sorted(self.options.overrides.items())
        changes = ", ".join(f"{key}={value}" for key, value in overrides)
        return f"{code}({changes})" if changes else code

    @property
    def preprocess(self) -> bool:
        return bool(self.options.config.get("_preprocess_", True))

    @property
    def params(self) -> dict[str, str]:
        """Every parameter of the estimator, defaults included."""
        config = self.options.config
        params = {**get_estimator_params(self.estimator, deep=False), **get_arguments(config)}
        return {name: redact_secrets(value, config) for name, value in params.items()}

    @property
    def environment(self) -> dict[str, str]:
        """The variables that can change the model. A new password or key does not."""
        variables = find_env_variables(self.options.config)
        return {name: os.environ[name] for name, is_credential in variables if not is_credential}


def describe_without_building(options: EstimatorOptions, seed: int) -> Classifier | None:
    """Describe a scikit-learn classifier without overrides or variables; else return None.

    Its reuse key equals that of the built classifier, so its run is found without scikit-learn.
    """
    modules = list(find_import_paths(options.config))
    is_sklearn_only = {name.partition(".")[0] for name in modules} == {"sklearn"}
    if not is_sklearn_only or options.overrides or any(find_env_variables(options.config)):
        return None
    return Classifier(options, seed, trace_imports(modules))


def get_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in ("_target_", "_preprocess_")}


def get_estimator_params(estimator: Any, *, deep: bool) -> dict[str, Any]:
    with suppress(AttributeError):
        return dict(estimator.get_params(deep=deep))
    return {}


def find_import_paths(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        if str(node.get("_target_")).startswith("hydra.utils.get_"):  # Such as get_class.
            yield from map(str, node.get("_args_") or [node.get("path")])
        elif "_target_" in node:
            yield str(node["_target_"])
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from find_import_paths(child)
