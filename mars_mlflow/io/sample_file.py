"""The table that `sample` writes and labelers fill in."""

import codecs
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import IdLookup
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.sampling.stratum_tokens import is_stratum_column
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_names import TRUE, find_column_name
from mars_mlflow.io.formats.files import PARQUET_SUFFIXES, read_table
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.formats.table import Table
from mars_mlflow.io.layouts.classifier_rows import read_ids
from mars_mlflow.io.spreadsheet import unescape_formulas, write_csv
from mars_mlflow.runtime.parsing.values import normalize_column_name

ID, STRATUM, WEIGHT, LABEL = "instance_id", "stratum", "sample_weight", "true_label"
ID_COPY = "instance_id_copy"
"""The ids behind a prefix. It is written only if a spreadsheet would convert some of them."""
RESERVED_COLUMNS = (ID, STRATUM, WEIGHT, LABEL, ID_COPY)
TEXT_SUFFIXES = {".csv": ",", ".tsv": "\t"}
"""With the default separator of each."""

_ID_PREFIX = "id:"
_SAFE_INTEGER = r"0|-?[1-9]\d{0,10}"  # From 12 digits, a spreadsheet shows and saves 1.23E+11.
_CONVERTIBLE = re.compile(
    r"(?![et])[\d\s.,:/+\-%$()et]+(?:[ap]m?)?|true|false|n/?a|nan|null|none"
    r"|[\d\s./-]*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\d\s.,/-]*",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class SampleFile:
    """A sample as it came back: in any format and row order, with any further columns."""

    table: Table
    title: str
    stratum_column: str

    @classmethod
    def from_table(cls, table: Table, title: str) -> Self | None:
        """Return None unless `table` has a column of strata."""
        names = (name for name, x in table.frame.items() if x.dtype.kind == "O")
        name = next((x for x in names if is_stratum_column(table.frame[x])), None)
        return None if name is None else cls(table, title, str(name))

    @property
    def is_drawn(self) -> np.ndarray:
        """The rows that have an id or a stratum. The others are a labeler's remarks."""
        columns = filter(None, [self.stratum_column, self.find_column(ID)])
        return self.table.frame[list(columns)].replace("", None).notna().any(axis=1).to_numpy()

    @property
    def strata(self) -> pd.Series:
        return self.table.frame[self.stratum_column][self.is_drawn]

    def find_column(self, name: object) -> str | None:
        return find_column_name(self.table.frame, [normalize_column_name(name)])

    def read_ids(self, population_ids: pd.Index, id_column: str | None) -> pd.Index:
        """Return the ids of the drawn rows. Raise `MarsError` if a spreadsheet converted them."""
        frame = self.table.frame[self.is_drawn]
        if name := self.find_column(ID_COPY):
            copies = frame[name].astype("str").str.strip()
            return read_ids(copies.str.removeprefix(_ID_PREFIX).array)
        if not (name := self.find_column(ID) or (id_column and self.find_column(id_column))):
            raise MarsError(f'{self.title} has no column "{ID}". Restore it.')
        ids = read_ids(frame[name].array)
        if _has_convertible_ids(population_ids[:: len(population_ids) // 1_000 + 1]):
            unknown = ids[IdLookup(population_ids).locate(ids) < 0].astype("str")
            if len(unknown) and all(map(_CONVERTIBLE.fullmatch, unknown.dropna())):
                raise MarsError(
                    f'{self.title}: {len(unknown):,} values of "{name}" are not ids of the '
                    f"predictions (first: {unknown[0]}). A spreadsheet drops leading zeros, rounds "
                    f'long numbers and converts dates. Restore the column "{ID_COPY}", which '
                    "`sample` writes for such ids."
                )
        return ids

    def get_raw_labels(self, true_column: str | None) -> pd.Series:
        """Return the labels of the drawn rows. A shown column never replaces an empty `LABEL`."""
        name = (true_column and self.find_column(true_column)) or self.find_column(LABEL)
        if not (name or find_column_name(self.table.empty_columns, [normalize_column_name(LABEL)])):
            name = find_column_name(self.table.frame, TRUE)
        if not name:
            raise MarsError(
                f'{self.title} has no labels in "{LABEL}". Fill them in; or if they are in another '
                "column, ",
                Fix(true_column=Placeholder("COLUMN")),
                ".",
            )
        return self.table.frame[name][self.is_drawn]

    def list_labels(self, true_column: str | None) -> list[str]:
        """Return the distinct labels, the most frequent first."""
        labels = pd.Series(read_labels(self.get_raw_labels(true_column)))
        return labels.value_counts().index.tolist()

    def extend(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return this file's rows and columns, with the weights and further rows of `frame`."""
        names = {self.stratum_column: STRATUM}
        names |= {name: x for x in (ID, WEIGHT, LABEL, ID_COPY) if (name := self.find_column(x))}
        order = [x for x in self.table.raw_names if x] or list(self.table.frame)
        earlier = self.table.frame.reindex(columns=list(dict.fromkeys([*order, *self.table.frame])))
        earlier = earlier.astype("str").apply(lambda x: unescape_formulas(pd.Index(x)))
        earlier, is_drawn = earlier.rename(columns=names), self.is_drawn
        kept = frame.iloc[: is_drawn.sum()].set_axis(earlier.index[is_drawn])
        drawn = earlier[is_drawn].assign(
            **{x: kept[x] for x in kept if x not in earlier or x in (ID, STRATUM, WEIGHT)}
        )
        parts = [drawn, frame.iloc[len(drawn) :], earlier[~is_drawn]]
        return pd.concat([x.astype("str") for x in parts], ignore_index=True)


def build_sample_frame(drawn: pd.DataFrame, shown: pd.DataFrame) -> pd.DataFrame:
    """Add the empty labels and the `shown` columns to the ids, strata and weights in `drawn`."""
    frame = drawn.assign(**{LABEL: None}).join(shown.set_axis(drawn.index))
    if _has_convertible_ids(pd.Index(frame[ID])):
        frame[ID_COPY] = _ID_PREFIX + frame[ID].astype("str")
    return frame


def _has_convertible_ids(ids: pd.Index) -> bool:
    return any(
        _CONVERTIBLE.fullmatch(x) and not re.fullmatch(_SAFE_INTEGER, x) for x in map(str, ids)
    )


def validate_sample_path(path: Path, columns: list[str]) -> None:
    """Raise `MarsError` unless `path` is absent, or an unlabeled sample of `columns`."""
    fix = Fix(out=Placeholder("FILE"))
    if path.suffix.lower() not in (*TEXT_SUFFIXES, *PARQUET_SUFFIXES):
        raise MarsError(f"out must end in .csv, .tsv or .parquet; got {path}. Instead, ", fix, ".")
    if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
        return
    sample = None
    with suppress(MarsError):
        sample = SampleFile.from_table(read_table(path), path.name)
    if sample is None:
        raise MarsError(f"{path} exists and is not a sample. To write another file, ", fix, ".")
    generated = {*columns, *RESERVED_COLUMNS} - {LABEL}
    filled = [x for x in sample.table.frame if x not in generated]
    if filled or not sample.is_drawn.all():
        raise MarsError(
            f"{path} may hold labels, in {quote_names(filled) or 'further rows'}, and is not "
            "overwritten. To add rows to it, ",
            Fix(extend=str(path)),
            "; for a new sample, ",
            fix,
            ".",
        )


def write_sample(frame: pd.DataFrame, path: Path, separator: str | None = None) -> None:
    """Write `frame` atomically, in the format of the suffix of `path`."""

    def open_with_signature(file: Path, mode: str) -> IO[bytes]:
        stream = file.open(mode)
        if not "".join(map(str, [*frame, *frame.to_numpy().ravel()])).isascii():
            stream.write(codecs.BOM_UTF8)  # Without it, Excel assumes a legacy encoding.
        return stream

    if default_separator := TEXT_SUFFIXES.get(path.suffix.lower()):
        delimiter = separator or default_separator
        replace_file(
            path, lambda x: write_csv(frame, x, separator=delimiter, opener=open_with_signature)
        )
    else:
        replace_file(path, lambda file: frame.to_parquet(file, index=False))


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    """Call `write` on a temporary file, and rename that to `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".mars-mlflow-", dir=path.parent) as directory:
            write(file := Path(directory, path.name))
            if path.exists():
                file.chmod(path.stat().st_mode)
            file.replace(path.resolve())
    except OSError as error:
        raise MarsError(f"Cannot write {path}: {error.strerror or error}.") from error
