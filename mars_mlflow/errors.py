"""The user-facing exception, and the options that would fix its cause."""

from collections.abc import Callable


class Placeholder(str):
    """A value that the user must choose, such as `COLUMN` in `target=COLUMN`."""


class SensitiveText(str):
    """A part of a message that may quote a table's values. It is displayed, and never stored."""


class Fix:
    """Options, under their Python names, that would avoid an error.

    It is formatted as a clause of a sentence. The CLI and the web page use their own syntax.

    >>> print(Fix(true_column="cracked", id_column=Placeholder("COLUMN")))
    pass true_column='cracked', id_column=COLUMN
    """

    def __init__(self, **options: object) -> None:
        self.options = options

    def __str__(self) -> str:
        return "pass " + ", ".join(
            f"{name}={value if isinstance(value, Placeholder) else repr(value)}"
            for name, value in self.options.items()
        )


class MarsError(ValueError):
    """Invalid input or configuration. The message names the cause and the fix.

    Args:
        *parts: The text of the message, with a `Fix` wherever it suggests an option.

    >>> print(MarsError("Rows are missing. Add them, or ", Fix(common_rows=True), "."))
    Rows are missing. Add them, or pass common_rows=True.
    """

    def __init__(self, *parts: str | Fix) -> None:
        super().__init__(*parts)

    @property
    def fixes(self) -> list[Fix]:
        """The options that the message suggests."""
        return [part for part in self.args if isinstance(part, Fix)]

    def format_message(self, format_fix: Callable[[Fix], str]) -> str:
        """Return the message, with each `Fix` formatted by `format_fix`."""
        return "".join(format_fix(part) if isinstance(part, Fix) else part for part in self.args)

    def redact_message(self) -> MarsError:
        """Return the error without its `SensitiveText` parts, for storage."""
        return MarsError(*(part for part in self.args if not isinstance(part, SensitiveText)))

    def __str__(self) -> str:
        return self.format_message(str)
