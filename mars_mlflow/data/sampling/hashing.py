"""Hash ids, so that a selection of rows does not depend on their order."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Hashes = NDArray[np.uint64]

_BATCH_SIZE = 2**15  # A batch's temporary arrays fit in the CPU cache.
_CHECKSUM_MODULUS = 2**21 - 9  # A prime. Cubes fit in an int64, and 2**32 terms in a float64.
ID_SUFFIX_SIZE = 7
"""The number of final bytes of a text id that its checksum term depends on."""


def compute_checksum_terms(id_numbers: Any) -> Any:
    """Map non-negative int64 values, as an array or a Narwhals expression, to positive terms."""
    residues = id_numbers % _CHECKSUM_MODULUS
    return residues * residues * residues % _CHECKSUM_MODULUS + 1


def to_id_numbers(ids: pd.Index) -> NDArray[np.int64]:
    """Return the absolute value of int64 ids, or the final bytes of text ids as big-endian."""
    if ids.dtype == np.int64:
        return np.abs(ids.to_numpy())
    text = pa.table({"id": ids.array})["id"].cast(pa.large_string()).combine_chunks()
    _, offsets, data = pc.ascii_lpad(text, 8, "\0").buffers()
    words = np.ndarray(data.size - 7, ">i8", data, strides=(1,))
    return words[np.frombuffer(offsets, np.int64, len(ids) + 1)[1:] - 8] & 256**ID_SUFFIX_SIZE - 1


def hash_ids(ids: pd.Index) -> Hashes:
    """Hash int64 or text ids. Each hash depends on its own id only."""
    hashes = np.empty(len(ids), np.uint64)
    for start in range(0, len(ids), _BATCH_SIZE):
        batch = ids[start : start + _BATCH_SIZE]
        words = batch.to_numpy().view(np.uint64) if ids.dtype == np.int64 else _fold_text(batch)
        hashes[start : start + _BATCH_SIZE] = mix_bits(words)
    return hashes


def mix_bits(values: Hashes, seed: int = 0) -> Hashes:
    """Apply SplitMix64's output function to `values` plus a multiple of `seed`."""
    values = values + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(multiplier)
    return values ^ (values >> np.uint64(31))


def _fold_text(ids: pd.Index) -> Hashes:
    """Fold each id's UTF-8 bytes into one word, without creating Python strings."""
    text = pa.table({"id": ids.array})["id"].combine_chunks()
    lengths = pc.binary_length(text).to_numpy()
    width = int(lengths.max()) // 8 + 1
    padded = pc.ascii_rpad(text, 8 * width, " ").buffers()[2]
    words = np.frombuffer(padded, "<u8", len(ids) * width).reshape(-1, width)
    folded = lengths.astype(np.uint64)
    for index, word in enumerate(words.T):
        folded = np.where(lengths > 8 * index, mix_bits(folded) ^ word, folded)
    return folded
