"""Hands an Arrow column of text to a kernel."""

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bytes, Int32s


def text_buffers(texts: pa.Array) -> tuple[Bytes, Int32s]:
    """Return a text or binary column's bytes, and the n + 1 bounds of its values among them."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    characters = np.frombuffer(data or b"", np.uint8)
    # Arrow's buffers may or may not be writable, and numba would compile for each.
    bounds.flags.writeable = characters.flags.writeable = False
    return characters, bounds
