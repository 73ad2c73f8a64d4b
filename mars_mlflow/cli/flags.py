"""Convert declared options to flags, and parsed flags back to options."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from typing import Any

from mars_mlflow import options as declared
from mars_mlflow.errors import MarsError
from mars_mlflow.option_fields import Option, Options, format_flags, get_values, list_options

OPTIONS = list_options(
    *(x for x in vars(declared).values() if isinstance(x, type) and Options in x.__mro__[1:])
)


def to_flag(name: str) -> str:
    """Return the flag of the option `name`, such as `--run-id` for `run_ids`."""
    return OPTIONS.get(name, Option("")).format_flag(name)


def add_flags(
    parser: ArgumentParser, *option_types: type[Options], exclude: Collection[str] = ()
) -> None:
    """Add a flag for each option of `option_types`. An absent flag parses to None."""
    for name, option in list_options(*option_types).items():
        if name in exclude:
            continue
        settings: dict[str, Any] = {"action": "store_true"}
        if option.kind != "checkbox":
            parse = option.parse or (parse_number if option.kind == "number" else str)
            settings = {"metavar": option.metavar, "type": parse}
        if option.kind == "conditions":
            settings["action"] = "extend"
        elif option.repeats or (option.kind == "multiselect" and not option.parse):
            settings["action"] = "append"
        help = option.format_help().replace("`", "").replace("%", "%%")
        parser.add_argument(to_flag(name), dest=name, default=None, help=help, **settings)


def parse_values(arguments: Namespace, *option_types: type[Options]) -> dict[str, Any]:
    """Return the options of `option_types` that were given, as Python keywords."""
    options, values = list_options(*option_types), get_values(arguments, *option_types)
    return {k: dict(v) if options[k].kind == "conditions" else v for k, v in values.items()}


def build_options[T: Options](option_type: type[T], arguments: Namespace, **overrides: Any) -> T:
    """Build `option_type` from the flags that were given, and from `overrides`."""
    return option_type(**parse_values(arguments, option_type) | overrides)


def format_input_arguments(arguments: Namespace) -> list[str]:
    """Return the files and flags with which another command reads the same unlabeled rows."""
    files = [f"./{file}" if file.startswith("-") else file for file in arguments.files]
    values = parse_values(arguments, declared.ReadOptions, declared.MetadataOptions)
    values.pop("truth", None)
    return [*files, *format_flags(values, OPTIONS)]


def format_extension_arguments(arguments: Namespace) -> list[str]:
    """Return the arguments with which `sample` extends the sample in `--truth`, if there is one."""
    truth = arguments.truth
    return [*format_input_arguments(arguments), f"--extend={truth}"] if truth else []


def reject_flags(arguments: Namespace, context: str, *option_types: type[Options] | str) -> None:
    """Raise `MarsError` for a given flag of `option_types`, which would otherwise be ignored."""
    for option_type in option_types:
        for name in [option_type] if isinstance(option_type, str) else list_options(option_type):
            if getattr(arguments, name) is not None:
                raise MarsError(f"{to_flag(name)} is not supported {context}. Remove it.")


def parse_number(text: str) -> int | float:
    return int(text) if text.isdecimal() else float(text)
