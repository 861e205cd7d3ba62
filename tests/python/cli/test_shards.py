"""The command's merging of item shards."""

import numpy as np

from mxpool._cli.scoring import Scores, merge
from support import assert_same


def test_shards_merge_in_the_order_of_topk():
    """Ties go to the lowest item, and an empty slot comes after both -inf and NaN."""
    left = Scores(np.int64([[2, 0, 1], [1, -1, -1]]), np.float32([[5, 1, 1], [np.nan, 0, 0]]))
    right = Scores(np.int64([[4, 3, 5], [4, -1, -1]]), np.float32([[5, 1, 0], [-np.inf, 0, 0]]))
    best = merge([left, right], 3)
    assert_same(best.items, np.int64([[2, 4, 0], [4, 1, -1]]))
    assert_same(best.values, np.float32([[5, 5, 1], [-np.inf, np.nan, -np.inf]]))
