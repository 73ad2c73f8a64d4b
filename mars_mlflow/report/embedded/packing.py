"""Compress arrays and lists for embedding in the page. `scripts/data.js` unpacks them."""

import base64
import json
import zlib

import numpy as np

Packed = dict[str, str]


def pack_values(values: np.ndarray | list) -> Packed:
    """Encode a list as JSON, a mask as bits or counts in the smallest dtype, and deflate it."""
    if isinstance(values, list):
        kind, content = "json", json.dumps(values, separators=(",", ":")).encode()
    elif values.dtype == bool:
        kind, content = "bits", np.packbits(values).tobytes()
    else:
        smallest = np.min_scalar_type(values.max(initial=0))
        if smallest.kind == "f" or smallest.itemsize > 4:
            smallest = np.dtype(float)
        kind, content = smallest.name, values.astype(smallest).tobytes()
    return {"packed": kind, "data": base64.b64encode(zlib.compress(content, 1)).decode()}
