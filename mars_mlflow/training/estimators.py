"""Instantiate a validated, seeded, unfitted estimator from a model's config."""

import difflib
import inspect
import os
import random
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import util
from typing import Any

import numpy as np
from hydra.utils import instantiate
from sklearn.base import RegressorMixin, clone

from mars_mlflow.errors import MarsError
from mars_mlflow.extras import build_missing_extra_error
from mars_mlflow.runtime.classifier.credentials import (
    find_env_variables,
    redact_secrets,
    wrap_secrets,
)
from mars_mlflow.runtime.classifier.keras_classifier import KerasClassifier, to_classifier
from mars_mlflow.training.classifier import (
    Classifier,
    find_import_paths,
    get_arguments,
    get_estimator_params,
)
from mars_mlflow.training.job import EstimatorOptions
from mars_mlflow.training.private_api import list_keyword_parameters
from mars_mlflow.training.provenance import trace_imports

_PARTIAL_OPTIONS = {"_partial_": True, "_convert_": "all"}
_SHAPE_ARGUMENTS = ["n_features", "n_classes"]
_SEED_ARGUMENTS = ("random_state", "seed")
_EXTRA_BY_MODULE = {"keras": "cnn", "jax": "cnn", "lightgbm": "boosting", "xgboost": "boosting"}


def build_classifier(options: EstimatorOptions, seed: int) -> Classifier:
    """Instantiate `options`, and raise `MarsError` for any error detectable without training."""
    key = f"models.{options.code}"
    if "_target_" not in options.config:
        raise MarsError(f"{key} has no _target_. Name its class or function in its YAML file.")
    for variable, _ in find_env_variables(options.config):
        if variable not in os.environ:
            raise MarsError(f"{key} reads the environment variable {variable}. Set it.")
    sys.path.extend(str(path) for path in options.search_path if str(path) not in sys.path)
    os.environ.setdefault("KERAS_BACKEND", "jax")
    modules = list(find_import_paths(options.config))
    # Cached bytecode is checked to the second only, and could outlive a quick edit.
    previous_flag, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        trace_imports(modules)
        set_global_seeds(seed)
        estimator = _instantiate_estimator(key, options.config, seed)
    except MarsError:
        raise
    except Exception as error:
        build_error = _build_instantiation_error(key, options.config["_target_"], error)
        raise MarsError(redact_secrets(build_error, options.config)) from None
    finally:
        sys.dont_write_bytecode = previous_flag

    if any(isinstance(component, KerasClassifier) for component in list_components(estimator)):
        keras_modules = ["keras", os.environ["KERAS_BACKEND"]]
        if not all(map(util.find_spec, keras_modules)):
            raise build_missing_extra_error(key, "cnn")
        modules += keras_modules
    return Classifier(_drop_default_overrides(options), seed, trace_imports(modules), estimator)


def _drop_default_overrides(options: EstimatorOptions) -> EstimatorOptions:
    """Drop overrides that equal the default, so `dt(criterion=gini)` has the key of `dt`."""
    factory = instantiate({"_target_": options.config["_target_"]}, **_PARTIAL_OPTIONS).func
    redundant = {
        name
        for name, parameter in inspect.signature(factory).parameters.items()
        if name in options.added_keys.difference(_SEED_ARGUMENTS)
        and repr(parameter.default) == repr(options.overrides[name])  # 1 need not mean 1.0.
    }
    config, changed = (
        {name: value for name, value in mapping.items() if name not in redundant}
        for mapping in (options.config, options.overrides)
    )
    return replace(
        options, config=config, overrides=changed, added_keys=options.added_keys - redundant
    )


def list_components(estimator: Any) -> list[Any]:
    """Return `estimator` and its nested estimators, such as a pipeline's steps."""
    nested = get_estimator_params(estimator, deep=True).values()
    return [estimator, *(x for x in nested if hasattr(x, "fit") and not isinstance(x, type))]


def set_global_seeds(seed: int) -> None:
    """Seed the global generators, for code that takes no seed."""
    random.seed(seed)
    np.random.seed(seed)


def _instantiate_estimator(key: str, config: Mapping[str, Any], seed: int) -> Any:
    wrapped = wrap_secrets(get_arguments(config))
    call = instantiate({"_target_": config["_target_"], **wrapped}, **_PARTIAL_OPTIONS)
    factory, arguments = call.func, call.keywords
    accepted = inspect.signature(factory).parameters
    factory_arguments = {name: value for name, value in arguments.items() if name in accepted}
    if _is_forwarding_kwargs(factory):
        factory_arguments = arguments
    seeds = {name: seed for name in _SEED_ARGUMENTS if name in accepted}
    make = partial(factory, *call.args, **{**seeds, **factory_arguments})
    builds_network = list(accepted)[:2] == _SHAPE_ARGUMENTS and "n_features" not in arguments
    estimator = KerasClassifier(make) if builds_network else to_classifier(make())
    is_predictor = hasattr(estimator, "fit") and hasattr(estimator, "predict")
    if not is_predictor or isinstance(estimator, RegressorMixin):
        raise MarsError(
            f"{key}: {config['_target_']} returned a {type(estimator).__name__}, which is not a "
            "classifier. Return an object whose fit and predict take labels, or a Keras model."
        )

    params = {*get_estimator_params(estimator, deep=True), *list_keyword_parameters(estimator)}
    nested_params = {
        name: value for name, value in arguments.items() if name not in factory_arguments
    }
    for name in nested_params.keys() - params:
        known_names = sorted({*params, *accepted} - {"args", "kwargs"})
        suggestions = difflib.get_close_matches(name, known_names, n=1)
        fix = (
            f"Did you mean {suggestions[0]}?"
            if suggestions
            else f"It takes: {', '.join(known_names)}."
        )
        raise MarsError(f'{key} has no parameter "{name}". {fix}')
    if nested_params:
        estimator.set_params(**nested_params)
    for component in list_components(estimator):
        if get_estimator_params(component, deep=False).get("random_state", seed) is None:
            component.set_params(random_state=seed)
        _validate_params(component)
    return estimator


def _validate_params(component: Any) -> None:
    """Validate by calling `fit` without data, since scikit-learn has no public validation call."""
    if isinstance(component, KerasClassifier):
        component.validate_params()
    elif all(type(x).__module__.startswith("sklearn.") for x in list_components(component)):
        try:
            with warnings.catch_warnings(action="ignore"):
                clone(component).fit(None, None)
        except Exception as error:  # Any other error is caused by the missing data.
            if f"' parameter of {type(component).__name__} must be" in str(error):
                raise


def _is_forwarding_kwargs(factory: Callable[..., Any]) -> bool:
    """Return False for an estimator class, whose **kwargs would accept a misspelled parameter."""
    kinds = [parameter.kind for parameter in inspect.signature(factory).parameters.values()]
    return inspect.Parameter.VAR_KEYWORD in kinds and not hasattr(factory, "get_params")


def _build_instantiation_error(key: str, target: str, error: BaseException) -> MarsError:
    while error.__cause__:  # Hydra wraps the original exception.
        error = error.__cause__
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return MarsError(f"{key}: can't build {target}. {type(error).__name__}: {error}")
    if extra := _EXTRA_BY_MODULE.get(error.name):
        return build_missing_extra_error(key, extra)
    if "." in error.name:
        return MarsError(f"{key}: there is no {error.name}. Check the spelling of {target}.")
    return MarsError(
        f'{key} needs the module "{error.name}". Install it (pip install {error.name}) or, if it '
        f"is your own, put {error.name}.py beside the model's YAML file."
    )
