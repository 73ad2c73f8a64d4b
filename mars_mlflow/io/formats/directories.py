"""A table that is stored as a directory of part files, as Spark, Dask and DuckDB write it."""

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.table import Table

_SERIAL_NUMBER = re.compile(r"[0-9a-f-]*[0-9][0-9a-f-]*")
_MODEL_NUMBER = re.compile(
    r"(?<![a-z])(?:model|classifier|clf|seed|epoch|checkpoint|ckpt|trial|run|version|v)[ _.-]?\d+",
    re.IGNORECASE,
)
_UNREADABLE_DIRECTORIES = {
    "_delta_log": "a Delta table, whose files include deleted rows. Export it as Parquet",
    "_temporary": "the output of an unfinished job (it has _temporary). Run the job to its end",
}


def list_parts(directory: Path, *, is_known_table: bool) -> list[Path]:
    """Return the non-empty data files, relative to `directory` and in numeric order.

    Without `is_known_table` or a `_SUCCESS` file, files are parts of one table only if their names
    differ in nothing but a serial number: `train.csv` and `test.csv` are never concatenated,
    nor are `model_0.csv` and `model_1.csv`.
    """
    _validate_directory(directory)
    parts = []
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = filter(_is_data_name, subdirectories)
        parts += [parent / x for x in names if _is_data_name(x) and _has_content(parent / x)]
    parts = sorted((part.relative_to(directory) for part in parts), key=_get_sort_key)
    if not parts:
        raise MarsError("The directory has no data files. Check the step that wrote it.")
    if not (is_known_table or (directory / "_SUCCESS").exists()):
        patterns = {_get_name_pattern(x): x for x in reversed(parts)}
        if len(patterns) > 1:
            first, second = sorted(patterns.values())[:2]
            raise MarsError(
                f"The directory holds {first} and {second}, which are not numbered parts of one "
                "table. Name the files to read."
            )
    return parts


def is_glob(path: Path) -> bool:
    return glob.has_magic(str(path)) and not path.exists()


def match_parts(pattern: Path) -> tuple[Path, list[Path]]:
    """Return the directory above the wildcards of `pattern`, and the data files that it matches."""
    directory = next(x for x in pattern.parents if not is_glob(x))
    parts = set()
    for match in directory.glob(str(pattern.relative_to(directory))):
        part = match.relative_to(directory)
        if not all(map(_is_data_name, part.parts)):
            continue
        if match.is_dir():
            parts |= {part / x for x in list_parts(match, is_known_table=True)}
        elif _has_content(match):
            parts.add(part)
    if not parts:
        raise MarsError(f"No data file matches {pattern.absolute()}. Check the pattern.")
    for parent in {parent for part in parts for parent in part.parents}:
        _validate_directory(directory / parent)
    return directory, sorted(parts, key=_get_sort_key)


def read_text_parts(
    parts: Sequence[Path], load: Callable[[Path], bytes], parse: Callable[[bytes], Table]
) -> Table:
    """Concatenate `parts`, which `load` gives as UTF-8. A `key=value` directory adds a column."""
    partitions: dict[Path, list[Path]] = {}
    for part in parts:
        partitions.setdefault(part.parent, []).append(part)
    tables = [_read_partition(files, load, parse) for files in partitions.values()]
    frames = [
        table.frame.assign(**parse_partition_values(directory))
        for directory, table in zip(partitions, tables, strict=True)
    ]
    frame = pd.concat(frames, ignore_index=True)
    # Each partition's types were inferred separately.
    frame = frame.astype({name: "str" for name, dtype in frame.dtypes.items() if dtype == "O"})
    notes = dict.fromkeys(note for table in tables for note in table.notes)
    return replace(tables[0], frame=frame, notes=tuple(notes))


def _read_partition(
    parts: Sequence[Path], load: Callable[[Path], bytes], parse: Callable[[bytes], Table]
) -> Table:
    texts = [load(part).rstrip(b"\r\n") for part in parts]
    longest = max(texts, key=len)
    sample = parse(longest)
    if len(texts) == 1:
        return sample
    if sample.separator and sample.has_header:
        header = longest.partition(b"\n")[0].removesuffix(b"\r")
        for part, text in zip(parts, texts, strict=True):
            if text and text[: len(header) + 1].rstrip(b"\r\n") != header:
                raise MarsError(
                    f"The part {part.name} does not start with the header of the other parts, "
                    f"{header[:80].decode(errors='replace')!r}. Use one header in all parts."
                )
        texts = [header, *(text[len(header) :].lstrip(b"\r\n") for text in texts)]
    return parse(b"\n".join(filter(None, texts)) + b"\n")


def _validate_directory(directory: Path) -> None:
    for marker, description in _UNREADABLE_DIRECTORIES.items():
        if (directory / marker).exists():
            raise MarsError(f"The directory is {description}.")


def _get_sort_key(part: Path) -> str:
    return re.sub(r"[0-9]+", lambda x: x[0].zfill(20), str(part))


def _is_data_name(name: str) -> bool:
    return not name.startswith(("_", "."))


def _get_name_pattern(part: Path) -> tuple[str, ...]:
    keys = (x.partition("=")[0] for x in part.parent.parts)
    return (*keys, _SERIAL_NUMBER.sub("", part.name), *_MODEL_NUMBER.findall(part.name))


def parse_partition_values(directory: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in directory.parts if "=" in name)
    return {k: None if x == "__HIVE_DEFAULT_PARTITION__" else unquote(x) for k, x in pairs}


def _has_content(part: Path) -> bool:
    """Check whether `part` is not empty. Even without rows, a Parquet file has a footer."""
    if (size := part.stat().st_size) or part.suffix.lower() != ".parquet":
        return size > 0
    raise MarsError(f"The part {part.name} has 0 bytes, so it is truncated. Write it again.")
