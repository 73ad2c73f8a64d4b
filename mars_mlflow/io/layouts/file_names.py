"""Derive each table's title for messages, and its default classifier name."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mars_mlflow.io.formats.files import SUFFIXES, split_sheet, strip_compression_suffix

_GENERIC_STEM = re.compile(
    r"(?:(?:pred(?:iction)?|test|result|output|out|eval|val|valid|validation|score|y)s?[ _.-]?)+",
    re.IGNORECASE,
)
_GENERIC_GLOB = re.compile(r".*=.*\*.*|(?:part[-_]?)?\*+(?:\.\w+)*")


class TableName(NamedTuple):
    title: str | None
    """None for a single DataFrame."""
    name: str
    is_file: bool = False


def name_tables(sources: Sequence[str | Path | pd.DataFrame]) -> Iterator[TableName]:
    """Name each source. Equal file names get the shortest unique suffix of their directories.

    >>> [x[:2] for x in name_tables(["a/0/fold.csv", "b/0/fold.csv", "svm.csv"])]
    [('a/0/fold.csv', 'a/0/fold'), ('b/0/fold.csv', 'b/0/fold'), ('svm.csv', 'svm')]
    >>> [x.name for x in name_tables(["rf/day=2026-*/*.parquet", "logs/svm-*.csv"])]
    ['rf', 'svm-*']
    """
    paths = [None if isinstance(x, pd.DataFrame) else _strip_wildcards(Path(x)) for x in sources]
    parents_by_stem: dict[str, list[tuple[str, ...]]] = {}
    for file in filter(None, paths):
        parents_by_stem.setdefault(_get_stem(file), []).append(_list_parent_names(file))
    depths = {stem: _find_unique_depth(parents) for stem, parents in parents_by_stem.items()}
    for number, path in enumerate(paths, 1):
        if path is None:
            yield TableName(f"table {number}" if len(paths) > 1 else None, f"classifier {number}")
            continue
        stem = _get_stem(path)
        is_duplicate = len(parents_by_stem[stem]) > 1
        directory = "/".join(_list_parent_names(path)[-depths[stem] :])
        # Always prefix a generic stem, so that separate imports name it consistently.
        name = f"{directory}/{stem}" if is_duplicate or _GENERIC_STEM.fullmatch(stem) else stem
        yield TableName(
            f"{directory}/{path.name}" if is_duplicate else path.name, name, is_file=True
        )


def _strip_wildcards(path: Path) -> Path:
    """Drop the trailing patterns that only select partitions or parts, and so name nothing."""
    while _GENERIC_GLOB.fullmatch(path.name):
        path = path.absolute().parent
    return path


def _get_stem(path: Path) -> str:
    if path.is_dir() and path.suffix.lower() not in {*SUFFIXES, ".csv", ".tsv"}:
        return path.resolve().name  # The dot of `model_v1.2` starts no extension.
    file, sheet = split_sheet(path)
    return "/".join(filter(None, [strip_compression_suffix(file).stem, sheet]))


def _list_parent_names(path: Path) -> tuple[str, ...]:
    return path.parent.resolve().parts[1:]


def _find_unique_depth(parents: Sequence[tuple[str, ...]]) -> int:
    depths = range(1, max(map(len, parents)) + 1)
    count = len(set(parents))
    return next((n for n in depths if len({x[-n:] for x in parents}) == count), 1)
