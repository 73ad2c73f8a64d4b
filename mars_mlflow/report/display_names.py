"""Classifier identifiers in outputs: a short label for display, and an index for scripts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.display_text import shorten, to_printable

_WHOLE_NAME_COLUMNS = 200


@dataclass(frozen=True)
class DisplayName:
    number: int
    label: str
    name: str

    @property
    def full_name(self) -> str:
        return shorten(self.name, _WHOLE_NAME_COLUMNS)


class DisplayNames:
    def __init__(self, names: tuple[str, ...]) -> None:
        labels = shorten_names(names)
        self._entries = {name: DisplayName(n, labels[name], name) for n, name in enumerate(names)}

    def __getitem__(self, name: str) -> DisplayName:
        return self._entries[name]

    def get_entries(self, names: Iterable[str]) -> list[DisplayName]:
        return [self._entries[name] for name in names]

    def split(self, text: str) -> Iterator[str | DisplayName]:
        """Split `text`, yielding a `DisplayName` for each name that has a shorter label."""
        shortened_names = [
            name for name, x in self._entries.items() if x.label != name and name in text
        ]
        names = "|".join(map(re.escape, sorted(shortened_names, key=len, reverse=True)))
        for index, part in enumerate(re.split(f"({names})", text) if shortened_names else [text]):
            yield self._entries[part] if index % 2 else part

    def shorten_names(self, text: str) -> str:
        """Replace the classifier names in `text` with their short labels."""
        parts = self.split(text)
        return "".join(x.label if isinstance(x, DisplayName) else to_printable(x) for x in parts)
