"""mxpool's lazy embedding over a weight of MXNet's, alone and inside a Gluon network.

Run it in an environment that has both MXNet 1.9.1 and mxpool.
"""

import numpy as np

import mxpool
from mxpool.plugins.mxnet import install, unwrap, wrap

install(budget="512MiB")

import mxnet as mx  # noqa: E402


class PooledEmbedding(mx.gluon.Block):  # type: ignore[misc]
    """For inference. It computes only `columns` of the rows that it looks up."""

    def __init__(self, weight: mxpool.nd.NDArray, columns: slice = slice(None)) -> None:
        super().__init__()
        self.table = weight
        self.columns = columns

    def forward(self, ids: mx.nd.NDArray) -> mx.nd.NDArray:
        rows, width = self.table.shape
        return unwrap(mxpool.nd.Embedding(wrap(ids), self.table, rows, width)[..., self.columns])


def main() -> None:
    table_rows, width = 700, 2_997_129
    stored = np.random.default_rng(0).random((4, width), np.float32)
    weight = mx.nd.sparse.row_sparse_array((stored, [1, 5, 80, 699]), shape=(table_rows, width))
    ids = mx.nd.array(np.arange(1000) % table_rows)

    table = wrap(weight, copy=False)  # MXNet never writes to it again
    out = mxpool.nd.Embedding(wrap(ids), table, table_rows, width)
    values = unwrap(out[1][:10])
    print(f"Ten values of an output of shape {out.shape}, as a {type(values)}:{values}")
    np.testing.assert_array_equal(values.asnumpy(), stored[0, :10])

    head = mx.gluon.nn.Dense(1, use_bias=False, weight_initializer="ones")
    network = mx.gluon.nn.Sequential()
    network.add(PooledEmbedding(table, slice(0, 64)), head)
    network.initialize()
    scores = network(mx.nd.array([5, 6]))
    print(f"\nThe network's scores for a stored row and an absent one:{scores}")
    np.testing.assert_allclose(scores.asnumpy(), [[stored[1, :64].sum()], [0]], rtol=1e-5)
    print(f"\n{mxpool.storage.report(mxpool.cpu())}")


if __name__ == "__main__":
    main()
