import math

import numpy as np

from .. import _core
from .._dtypes import readable
from ._indexing import Choice


def format_values(array: _core.Array) -> str:
    """NumPy's text for the values, reading only the corners that it shows."""
    options = np.get_printoptions()
    if math.prod(array.shape) <= options["threshold"] or not array.shape:
        return str(readable(array))
    edge = options["edgeitems"]
    choices: list[Choice] = []
    for size in array.shape:
        # One index more than is shown, for NumPy to put the dots in place of.
        kept = np.r_[: edge + 1, size - max(edge, 1) : size] if size > 2 * edge + 2 else None
        choices.append(
            (0, 1, size, None) if kept is None else (0, 1, len(kept), _core.borrow(kept))
        )
    corners = array.select(choices, [count for _, _, count, _ in choices])
    return np.array2string(readable(corners), threshold=0)
