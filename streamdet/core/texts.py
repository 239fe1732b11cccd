"""Hands an Arrow column of text to a kernel, or to a spreadsheet."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bytes, Int32s

_FORMULA = "^ *[-=+@\t\r\n\uff1d\uff0b\uff0d\uff20]"


def text_buffers(texts: pa.Array) -> tuple[Bytes, Int32s]:
    """Return a text or binary column's bytes, and the n + 1 bounds of its values among them."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    characters = np.frombuffer(data or b"", np.uint8)
    # Arrow's buffers may or may not be writable, and numba would compile for each.
    bounds.flags.writeable = characters.flags.writeable = False
    return characters, bounds


def as_cells(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would take for a formula."""
    is_number = pc.match_substring_regex(texts, r"^-[0-9]+(\.[0-9]+)?$")
    return pc.if_else(is_number, texts, pc.replace_substring_regex(texts, _FORMULA, r"'\0"))
