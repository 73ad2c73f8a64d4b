"""Declare options as dataclass fields, from which flags, keywords and widgets are derived."""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import wraps
from typing import Any, ClassVar, Literal, dataclass_transform

type ControlKind = Literal[
    "select",
    "multiselect",
    "conditions",
    "number",
    "text",
    "checkbox",
    "boolean",
    "file",
    "per_file",
]
type ChoiceSource = Literal[
    "columns", "metadata_columns", "all_columns", "conditions", "encodings", "periods"
]


@dataclass(frozen=True)
class Option:
    """The description of an option, for `--help`, `help()` and the upload page."""

    help: str
    metavar: str = ""
    kind: ControlKind = "text"
    """Selects the page's control and the flag's default parser."""
    label: str = ""
    """The control's label. Without one, the upload page omits the option."""
    unset: str = ""
    """A description of the default behaviour."""
    choice_source: ChoiceSource = "columns"
    """The source of the control's choices."""
    flag: str = ""
    """The flag's name, if it differs from the field's."""
    parse: Callable[[str], object] | None = None
    """Converts the flag's text. For "conditions", it returns a list of pairs."""
    repeats: bool = False

    def format_flag(self, name: str) -> str:
        """Return the flag of the field `name`, such as `--run-id` for `run_ids`."""
        return "--" + (self.flag or name).replace("_", "-")

    def format_help(self) -> str:
        default = f" Default: {self.unset[:1].lower()}{self.unset[1:]}." if self.unset else ""
        return self.help + default


def declare_option(*args: Any, default: object = None, **kwargs: Any) -> Any:
    """Return a dataclass field with this `default`, described by `Option(*args, **kwargs)`."""
    metadata = {Option: Option(*args, **kwargs)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Options:
    """The base of frozen, keyword-only dataclasses of options, which combine by inheritance."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)


def list_options(*option_types: type[Options]) -> dict[str, Option]:
    """Return the options that `option_types` declare or inherit, by field name."""
    return {
        x.name: x.metadata[Option] for y in option_types for x in fields(y) if Option in x.metadata
    }


def get_values(source: object, *option_types: type[Options]) -> dict[str, Any]:
    """Return the attributes of `source` that are options of `option_types` and are set."""
    values = {name: getattr(source, name, None) for name in list_options(*option_types)}
    return {name: value for name, value in values.items() if not _is_unset(value)}


def format_flags(values: Mapping[str, Any], options: Mapping[str, Option]) -> Iterator[str]:
    """Yield the command-line flags that parse to `values`. Both arguments are by field name."""
    for name, value in values.items():
        option = options[name]
        flag = option.format_flag(name)
        if option.kind == "checkbox":
            yield from [flag] if value else []
            continue
        if isinstance(value, Mapping):
            items = [f"{key}={item}" for key, item in value.items()]
        else:
            items = list(map(str, value if isinstance(value, list | tuple) else [value]))
        is_repeated = option.repeats or option.kind == "conditions"
        yield from (f"{flag}={item}" for item in (items if is_repeated else [",".join(items)]))


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, tuple | dict) and not value)


def accept_keywords[**P, Request, Result](
    request_type: Callable[P, Request],
) -> Callable[[Callable[[Request], Result]], Callable[P, Result]]:
    """Give a function of one `request_type` the signature of that dataclass.

    The options' help is appended to the docstring's `Args`. `None` selects an option's default.
    """

    def decorate(function: Callable[[Request], Result]) -> Callable[P, Result]:
        def call(*args: Any, **keywords: Any) -> Result:
            return function(request_type(*args, **keywords))

        return _expose_keywords(call, function, request_type)

    return decorate


def accept_options[Result](
    option_type: type[Options],
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Like `accept_keywords`, for a function with positional parameters and then `options`."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        def call(*args: Any, **keywords: Any) -> Result:
            return function(*args, options=option_type(**keywords))

        return _expose_keywords(call, function, option_type)

    return decorate


def _expose_keywords[Result](
    call: Callable[..., Result], function: Callable[..., Result], request_type: Any
) -> Callable[..., Result]:
    """Wrap `call` as `function`, with the fields of `request_type` for its last parameter."""
    options, signature = list_options(request_type), inspect.signature(function)
    *positional, _ = signature.parameters.values()
    parameters = inspect.signature(request_type).parameters

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Result:
        for name in kwargs.keys() - parameters.keys():
            nearest = get_close_matches(name, parameters, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise TypeError(
                f"{function.__name__}() got an unexpected keyword argument {name!r}.{hint}"
            )
        return call(*args, **{k: v for k, v in kwargs.items() if v is not None or k not in options})

    wrapper.__signature__ = signature.replace(parameters=[*positional, *parameters.values()])  # type: ignore[attr-defined]
    summary, header, rest = (inspect.getdoc(function) or "").partition("Args:\n")
    documented_args, separator, rest = rest.partition("\n\n")
    lines = [
        textwrap.fill(
            f"{name}: {x.format_help()}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name, x in options.items()
    ]
    wrapper.__doc__ = summary + header + "\n".join([documented_args, *lines]) + separator + rest
    return wrapper
