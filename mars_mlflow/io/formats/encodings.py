"""Decode text files as browsers do, and detect binary files and encoding mismatches."""

import codecs
import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import webencodings

from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.content import Content
from mars_mlflow.io.formats.table import Table
from mars_mlflow.runtime.parsing.text_columns import has_match

_HEAD_BYTES = 2**23
_DETECTION_BYTES = 2**17
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
ENCODING_FIX = Fix(encoding=Placeholder("NAME"))


def to_utf8(content: Content, encoding: str | None) -> tuple[Content, str | None]:
    """Return `content` as UTF-8, and its original encoding unless that is a Unicode one."""
    guess = None if encoding else _detect_encoding(content)
    if guess == "UTF-8" and not content[:3].startswith(_BYTE_ORDER_MARKS):
        return content, None
    try:
        if encoding:
            text, codec = content[:].decode(encoding), codecs.lookup(encoding)
        else:  # A byte order mark overrules the guess.
            text, detected = webencodings.decode(content[:], guess, "strict")
            codec = detected.codec_info
    except LookupError:
        raise MarsError(
            f'encoding="{encoding}" is not a known codec. To name one such as cp1250 or gbk, ',
            ENCODING_FIX,
            ".",
        ) from None
    except UnicodeError as error:
        raise MarsError(
            f"The file is not text in {encoding or guess} ({error}). To name its encoding, ",
            ENCODING_FIX,
            ".",
        ) from None
    legacy_encoding = None if codec.name.startswith("utf") else codec.name
    return text.removeprefix("\ufeff").encode(), legacy_encoding


def _detect_encoding(content: Content) -> str:
    head = content[:_HEAD_BYTES]
    if head.startswith(_BYTE_ORDER_MARKS):
        return "UTF-8"
    # The detector reads 10 MB/s, and ASCII bytes carry no information.
    end = int((np.frombuffer(head or b" ", np.uint8) > 127).argmax()) + _DETECTION_BYTES
    sample, is_complete = content[:end], end >= len(content)
    try:
        from chardetng_py import EncodingDetector
    except ImportError:
        _validate_utf8(sample, is_complete)
        return "UTF-8"
    detector = EncodingDetector()
    detector.feed(sample, last=is_complete)
    return detector.guess(tld=None, allow_utf8=True).replace("cp874", "windows-874")


def _validate_utf8(sample: bytes, is_complete: bool) -> None:
    try:
        codecs.utf_8_decode(sample, "strict", is_complete)
    except UnicodeDecodeError as error:
        raise MarsError(
            f"The file is not UTF-8 (byte {sample[error.start]:#x} at offset {error.start:,}). "
            "Detecting its encoding needs chardetng-py, which is not installed and has no build "
            "for Python 3.15. Use Python 3.14, or to name the encoding, such as cp1252, ",
            ENCODING_FIX,
            ".",
        ) from None


_COMMON_ENCODINGS = ["utf-8", "cp1252", "cp1250", "cp1251", "gbk", "cp949", "cp932"]
_MAX_VALUES_PER_COLUMN = 1_000


def validate_consistent_encodings(tables: Sequence[tuple[str | None, Table]]) -> None:
    """Raise `MarsError` for mojibake: `Forêt` in one table and `Foręt` in another."""
    if len(tables) < 2 or not any(table.encoding for _, table in tables):
        return
    words = [_collect_non_ascii_values(table) for _, table in tables]
    titles = {word: title for (title, _), x in zip(tables, words, strict=True) for word in x}
    for encoding, (index, (title, table)) in product(_COMMON_ENCODINGS, enumerate(tables)):
        for word in words[index] if table.encoding else ():
            recoded = word.encode(str(table.encoding), "replace").decode(encoding, "replace")
            if recoded in titles and recoded not in words[index]:
                fix = (", or if all are in that encoding, ", Fix(encoding=encoding))
                raise MarsError(
                    f'{title} was read as {table.encoding}, which gives "{word[:60]}"; as '
                    f'{encoding} that is the "{recoded[:60]}" of {titles[recoded]}. Save the text '
                    "files as UTF-8",
                    *(fix if encoding != "utf-8" else [", and name no encoding"]),
                    ".",
                )


def _collect_non_ascii_values(table: Table) -> dict[str, None]:
    columns = [column for _, column in table.frame.items() if column.dtype.kind == "O"]
    distinct = (pd.Series(x.unique()).astype("str") for x in [table.frame.columns, *columns])
    non_ascii = (x[has_match(x, r"[^\x00-\x7f]")].head(_MAX_VALUES_PER_COLUMN) for x in distinct)
    return dict.fromkeys(word.strip() for column in non_ascii for word in column)


FORMAT_ADVICE = "Save it as CSV, TSV, Parquet, Excel or JSON Lines."

_SIGNATURE_BYTES = 4096
_NPZ = re.compile(rb"PK\x03\x04.{26}[^\0]+\.npy", re.DOTALL)  # A ZIP header, then a member name.
_MAX_CONTROL_FRACTION = 0.02  # Of compressed data, a tenth is control bytes.
_CONTROL_BYTE = re.compile(rb"[\x00\x02-\x08\x0e-\x19]")
_WIDE_ENCODING = re.compile(r"u(?:tf)?.?(?:16|32)", re.IGNORECASE)
_UTF16_WITHOUT_BOM = re.compile(rb"(?:[\t-~]\0){4}|(?:\0[\t-~]){4}")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")


def validate_text(content: Content, encoding: str | None) -> None:
    """Raise a `MarsError` that names the file's format if `content` is binary."""
    head = content[:_SIGNATURE_BYTES]
    has_bom = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if has_bom or _WIDE_ENCODING.match(encoding or ""):
        return
    if _UTF16_WITHOUT_BOM.match(head):
        raise MarsError(
            "The file looks like UTF-16 without a byte order mark. To read it so, ",
            Fix(encoding="utf-16-le" if head[0] else "utf-16-be"),
            ".",
        )
    control_count = len(_CONTROL_BYTE.findall(head))
    if control_count > max(1, _MAX_CONTROL_FRACTION * len(head)) or head.startswith(b"%PDF-"):
        raise MarsError(
            f"The file is not text: it is {_describe_format(head)}. A table in a binary format "
            f"needs that format's extension, such as .parquet or .xlsx. {FORMAT_ADVICE}"
        )


def _describe_format(head: bytes) -> str:
    import puremagic

    if _PICKLE.match(head):
        return "a Python pickle, which is never loaded because it can run code"
    if head.startswith((b"ARROW1", b"FEA1")):
        return "a Feather (Arrow IPC) file, which pandas.read_feather loads"
    if _NPZ.match(head):
        return "a NumPy .npz archive, whose arrays can each be saved as .npy with numpy.save"
    # A signature of one or two bytes matches by chance.
    matches = [x for x in puremagic.magic_string(head) if len(x.byte_match) > 2 and x.offset >= 0]
    if not matches:
        return "binary data of an unknown format"
    if head.startswith(b"PK\x03\x04"):  # Dozens of formats share this signature.
        return "a ZIP archive, or a format built on one, such as .xlsx or .docx"
    return f"of the type {matches[0].name} ({matches[0].mime_type or matches[0].extension})"
