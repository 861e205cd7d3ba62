"""A model that scores (row, item) pairs, as a lazy array over all of them."""

from ._graph import all_pairs, item_parts
from ._rows import as_array, rows_of

__all__ = ["all_pairs", "as_array", "item_parts", "rows_of"]
