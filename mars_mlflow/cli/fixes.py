"""Format an error's `Fix` as command-line arguments."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from mars_mlflow.cli.flags import to_flag
from mars_mlflow.errors import Fix


def format_cli_fix(fix: Fix, argv: Sequence[str]) -> str:
    """Format `fix` as shell-quoted arguments that can be appended to `argv`.

    >>> format_cli_fix(Fix(classifiers=["a", "b c"], common_rows=True), ["score"])
    "pass --classifiers 'a,b c' --common-rows"
    >>> format_cli_fix(Fix(target="y"), ["train"])
    'pass target=y'
    >>> format_cli_fix(Fix(target="y"), ["train", "--project"])
    'pass -P target=y'
    """
    tokens = []
    for name, value in fix.options.items():
        flag = to_flag(name)
        name = flag.removeprefix("--").replace("-", "_")
        if name in ("labels", "threshold"):  # A single token: each of them is accepted once.
            value = list(_format_values(value))
        for text in _format_values(value):
            if "--project" in argv:
                tokens += ["-P", f"{name}={text}"]
            elif "train" in argv[:1]:
                tokens.append(f"{name}={text}")
            elif value is True:
                tokens.append(flag)
            else:
                tokens += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return f"pass {shlex.join(tokens)}"


def _format_values(value: object) -> Iterator[str]:
    """Yield one string for each occurrence of the flag."""
    if isinstance(value, Mapping):
        yield from (f"{key}={item}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield ",".join(map(str, value))
    else:
        yield str(value).lower() if isinstance(value, bool) else str(value)
