"""Batches, and the iterators that make them."""

from ._arrays import NDArrayIter
from ._batches import DataBatch, DataDesc, DataIter
from ._files import CSVIter, LibSVMIter
from ._wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "LibSVMIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles name it
