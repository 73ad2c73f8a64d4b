"""The parsed table, without empty rows and columns, repeated headers and totals."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_names import ROW_NAME, is_id_name
from mars_mlflow.io.formats.header import describe_units_row
from mars_mlflow.runtime.parsing.values import parse_plain_numbers

MAX_COLUMNS = 50_000
TOTAL_LABELS = frozenset(
    word + colon
    for word in (
        *("total", "totals", "subtotal", "grand total", "sum", "count", "overall", "all"),
        *("mean", "average", "avg", "accuracy", "summe", "gesamt", "totaal", "totale", "合计"),
    )
    for colon in ("", ":")
)
_CASE_CONVERSIONS = (str, str.upper, str.title, str.capitalize)
_TOTAL_LABEL_VARIANTS = [convert(word) for word in TOTAL_LABELS for convert in _CASE_CONVERSIONS]
_SCAN_COST = {pd.CategoricalDtype: 0, pd.StringDtype: 2}
_SAMPLE_SIZE = 200
_QUOTED_SKIP = re.compile(r'^(Skipped .*?)(?:[,:] | \(| ").*', re.DOTALL)


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    """Has unique string column names and a RangeIndex. Text from files may be unparsed."""
    notes: tuple[str, ...]
    has_header: bool
    separator: str | None
    empty_columns: tuple[str, ...]
    """The names of the all-missing columns, which are not in `frame`."""
    raw_names: Mapping[str, str]
    """Each column name with its original whitespace, as pandas reads it."""
    blank_row_count: int
    marked_target: str | None = None
    """The column that the file marks as the class, as Orange files do."""
    encoding: str | None = None
    """The encoding of a non-Unicode text file."""
    sheet: str | None = None
    """The sheet that was read from a workbook."""

    @property
    def redacted_notes(self) -> list[str]:
        """The notes without quoted cell values, which may be private."""
        return [_QUOTED_SKIP.sub(r"\1.", note) for note in self.notes]


def check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise MarsError(
            f"There are {count:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer, or check "
            "that the table has a row for each instance."
        )


def convert_frame(frame: pd.DataFrame) -> Table:
    """Convert a typed `frame`. A non-default index becomes a column."""
    check_column_count(frame.shape[1])
    header = [" ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in frame.columns]
    columns = [column.array for _, column in frame.items()]
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in reversed(list(enumerate(frame.index.names))):
            if name is None or str(name) not in header:
                header.insert(0, "" if name is None else str(name))
                columns.insert(0, frame.index.get_level_values(level).array)
    typed = dict(enumerate(map(_normalize_dtype, header, columns, strict=True)))
    frame = pd.DataFrame(typed, copy=False)
    if not frame.head(1).select_dtypes("number").notna().any(axis=None):
        sample = frame.head(_SAMPLE_SIZE).astype("str").fillna("").to_numpy().tolist()
        if note := describe_units_row(sample):
            return build_table(_drop_rows(frame, np.array([0])), header, [note])
    return build_table(frame, header, [])


def _normalize_dtype(name: str, values: ExtensionArray) -> pd.Series:
    column = pd.Series(values, copy=False)
    is_coded = isinstance(values, pd.Categorical) and values.categories.inferred_type == "string"
    if isinstance(values, pd.Categorical) and not is_coded:
        column = pd.Series(np.asarray(values))
    if is_coded or column.dtype.kind in "biufM":
        return column
    if column.dtype == object and len(column) and isinstance(column.iat[0], list | np.ndarray):
        column = _convert_lists(column)
    try:
        return column.astype("str")
    except UnicodeDecodeError:
        raise MarsError(f'Column "{name}" holds binary data. Remove it.') from None


def _convert_lists(column: pd.Series) -> pd.Series:
    """Convert lists to text, or unwrap them if all have one item, as in lm-eval's output."""
    lists = [x.tolist() if isinstance(x, np.ndarray) else x for x in column]
    if all(isinstance(x, list) and len(x) == 1 for x in lists):
        lists = [item for (item,) in lists]
    return pd.Series([str(x) if isinstance(x, list) else x for x in lists], dtype=object)


def build_table(
    frame: pd.DataFrame,
    header: Sequence[str] | None,
    notes: Sequence[str],
    separator: str | None = None,
) -> Table:
    """Name the columns, and drop empty rows and columns, repeated headers and totals."""
    notes = list(notes)
    columns: dict[str, pd.Series] = {}
    empty = []
    for position, (_, column) in enumerate(frame.items()):
        name = " ".join(header[position].split()) if header else ""
        name = "" if re.fullmatch(r"Unnamed: \d+", name) else name
        if not (len(column) and _has_value(column.iat[0])) and _is_blank(column).all():
            empty += [name] if name else []
            continue
        name = name or (ROW_NAME if header and not columns else f"column_{position + 1}")
        column.name = name
        if columns.setdefault(name, column) is not column and not columns[name].equals(column):
            raise MarsError(f'Two different columns are named "{name}". Rename or remove one.')
    if not columns:
        raise MarsError("The table has no rows. Check the step that wrote it.")

    sorted_columns = _sort_by_scan_cost(columns.values())
    dropped = [_find_matching_rows(sorted_columns, _is_blank)]
    if header and len(repeated_headers := _find_matching_rows(sorted_columns, _is_repeated_header)):
        notes.append("Skipped the header where it is repeated among the rows.")
        dropped.append(repeated_headers)
    frame = _drop_rows(pd.DataFrame(columns, copy=False), np.concatenate(dropped))
    if frame.empty:
        raise MarsError("There is a header but no rows. Check the step that wrote the file.")
    if len(totals := _find_total_rows(frame)):
        example = ", ".join(frame.iloc[totals[0]].dropna().astype("str"))[:60]
        notes.append(f'Skipped {len(totals):,} of the rows as totals (first: "{example}").')
        frame = _drop_rows(frame, totals)
    raw_names = {" ".join(raw_name.split()): raw_name for raw_name in header or ()}
    has_header, blank_count = header is not None, len(dropped[0])
    return Table(frame, tuple(notes), has_header, separator, tuple(empty), raw_names, blank_count)


def _drop_rows(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    if not len(rows):
        return frame
    keep = np.ones(len(frame), dtype=bool)
    keep[rows] = False
    frame = frame[keep].reset_index(drop=True)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return frame


def _match_text(column: pd.Series, predicate: Callable[[pd.Series], pd.Series]) -> np.ndarray:
    """Apply `predicate` to a text column; if it is categorical, once per category."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        is_match = _match_text(column.cat.categories.to_series().astype("str"), predicate)
        if is_match.any():
            return np.append(is_match, [False])[column.array.codes]
    elif isinstance(column.dtype, pd.StringDtype):
        return predicate(column).to_numpy(dtype=bool, na_value=False)
    return np.zeros(len(column), dtype=bool)


def _has_value(cell: object) -> bool:
    return bool(pd.notna(cell) and str(cell).strip())


def _is_blank(column: pd.Series) -> np.ndarray:
    is_whitespace = _match_text(column, lambda x: x.fillna("").str.isspace() | (x == ""))
    return column.isna().to_numpy() | is_whitespace


def _is_repeated_header(column: pd.Series) -> np.ndarray:
    if column.name == ROW_NAME:
        return _is_blank(column)
    return _match_text(column, lambda x: x.str.strip(" \ufeff") == column.name)


def _sort_by_scan_cost(columns: Iterable[pd.Series]) -> list[pd.Series]:
    return sorted(columns, key=lambda column: _SCAN_COST.get(type(column.dtype), 1))


def _find_matching_rows(
    columns: list[pd.Series], predicate: Callable[[pd.Series], np.ndarray]
) -> np.ndarray:
    """Return the rows where all `columns` match. A clean table costs one scan of one column."""
    first, *others = columns
    rows = np.flatnonzero(predicate(first))
    for column in others:
        if not len(rows):
            break
        rows = rows[predicate(column.iloc[rows])]
    return rows


def _find_total_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return the rows labeled "Total" or similar, or else a last row that sums the others."""
    first = frame.iloc[:, 0]

    def is_total_label(column: pd.Series) -> np.ndarray:
        return _match_text(column, lambda values: values.isin(_TOTAL_LABEL_VARIANTS))

    # A table with subtotals has one near an end, so a clean one need not be searched.
    if any(is_total_label(x).any() for x in (first.head(_SAMPLE_SIZE), first.tail(_SAMPLE_SIZE))):
        total_rows = np.flatnonzero(is_total_label(first))
        if _is_total_marker(first, total_rows):
            return total_rows
    # Otherwise the word may be a category, so it must be trailing and new to its column.
    rows = []
    for row in range(len(frame) - 1, max(len(frame) - 6, 1), -1):
        values = frame.iloc[row].dropna()
        word = str(values.iloc[0]).strip().lower() if len(values) else ""
        if word not in TOTAL_LABELS or (frame[values.index[0]].iloc[:row] == values.iloc[0]).any():
            break
        rows.append(row)
    return np.array(rows or ([len(frame) - 1] if _has_sum_row(frame) else []), dtype=np.intp)


def _is_total_marker(column: pd.Series, rows: np.ndarray) -> bool:
    """Return whether `rows` are totals among ids or numbers, and not a category such as "All"."""
    others = column.head(_SAMPLE_SIZE).drop(rows, errors="ignore").dropna()
    evidence = [
        is_id_name(str(column.name)) or others.nunique() > 20,
        parse_plain_numbers(others) is not None,
        all("total" in word.lower() for word in column.iloc[rows].unique()),
    ]
    return sum(evidence) >= 2


def _has_sum_row(frame: pd.DataFrame) -> bool:
    sum_count = 0
    for column in _sort_by_scan_cost(column for _, column in frame.items()):
        if not _has_value(column.iat[-1]):
            continue
        numbers = parse_plain_numbers(column)
        if numbers is None:
            return False
        last, above = numbers.iloc[-1], numbers.iloc[:-1]
        with np.errstate(all="ignore"):
            if not np.isclose(last, above.sum()):
                return False
        sum_count += last > above.max()
    return sum_count >= 2
