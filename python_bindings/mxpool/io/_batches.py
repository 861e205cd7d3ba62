"""What all iterators share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._checks import ShapeLike, dtype_code, integer, shape_tuple
from .._errors import InvalidTypeError, InvalidValueError


class _Pair(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_Pair):
    """An input's name and shape, as which it unpacks, with its dtype."""

    __module__ = "mxpool.io"
    dtype: Any
    layout: str

    def __new__(
        cls, name: str, shape: ShapeLike, dtype: Any = np.float32, layout: str = "NCHW"
    ) -> "DataDesc":
        dtype_code(dtype)
        desc = super().__new__(cls, name, shape_tuple(shape))
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"


def descriptions(given: Any) -> list[DataDesc]:
    entries = given.items() if isinstance(given, Mapping) else given or []
    if not all(isinstance(entry, tuple | list) and len(entry) == 2 for entry in entries):
        raise InvalidTypeError(f"shapes must be a list of (name, shape), not {given!r:.80}")
    return [entry if isinstance(entry, DataDesc) else DataDesc(*entry) for entry in entries]


class DataBatch:
    """Lists of arrays. The last `pad` rows only fill the batch up."""

    __module__ = "mxpool.io"

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for what, arrays in (("data", data), ("label", label)):
            if arrays is not None and not isinstance(arrays, list | tuple):
                raise InvalidTypeError(
                    f"a batch's {what} must be a list of arrays, not {type(arrays).__name__}"
                )
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = (
            bucket_key,
            provide_data,
            provide_label,
        )

    def __str__(self) -> str:
        data, label = (
            [array.shape for array in arrays] if arrays else None
            for arrays in (self.data, self.label)
        )
        return f"DataBatch: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of iterators. A subclass has next, reset, provide_data and provide_label."""

    __module__ = "mxpool.io"

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Iterator[DataBatch]:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Goes back to the first batch."""

    def next(self) -> DataBatch:
        """Raises StopIteration after the last batch."""
        raise StopIteration


def positive(what: str, value: Any) -> int:
    if (number := integer(what, value)) < 1:
        raise InvalidValueError(f"{what} must be positive, not {number}")
    return number
