"""Read NumPy .npy files."""

import io

import numpy as np
import pandas as pd

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.table import Table, build_table, convert_frame


def read_npy(content: bytes) -> Table:
    """Read a vector, a matrix or a structured array. Object arrays are never unpickled."""
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise MarsError(
            "The array has dtype object, which is stored as a pickle and could run code when "
            "loaded. Save it with a plain dtype: np.save(path, array.astype(str))."
        ) from None
    if array.ndim not in (1, 2):
        raise MarsError(f"The array must have shape (rows,) or (rows, columns); got {array.shape}.")
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8")
    array = array.astype(np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("="))
    table = convert_frame(pd.DataFrame(array))
    is_vector = array.size == len(array) and not array.dtype.names
    return build_table(table.frame, None, table.notes) if is_vector else table
