"""What all iterators share."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._checks import ShapeLike, integer, shape_tuple
from .._dtypes import dtype_code
from .._errors import InvalidTypeError, InvalidValueError, MXNetError


class _Pair(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_Pair):
    """An input's name and shape, as which it unpacks, with its dtype."""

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

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The place of "N" in a layout, or -1 if it has none."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Any, types: Any) -> list["DataDesc"]:
        """From pairs of name and shape, and pairs of name and dtype or None."""
        dtypes = dict(types or ())
        return [DataDesc(name, shape, dtypes.get(name, np.float32)) for name, shape in shapes]


def descriptions(given: Any) -> list[DataDesc]:
    entries = given.items() if isinstance(given, Mapping) else given or []
    if not all(isinstance(entry, tuple | list) and len(entry) == 2 for entry in entries):
        raise InvalidTypeError(f"shapes must be a list of (name, shape), not {given!r:.80}")
    return [entry if isinstance(entry, DataDesc) else DataDesc(*entry) for entry in entries]


class DataBatch:
    """Lists of arrays. The last `pad` rows only fill the batch up."""

    _is_rolled_over = False  # if set, `pad` counts real rows from the last pass, as in MXNet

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
        self.bucket_key = bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data, label = (
            [array.shape for array in arrays] if arrays else None
            for arrays in (self.data, self.label)
        )
        return f"DataBatch: data shapes: {data} label shapes: {label}"


def no_batch() -> MXNetError:
    return MXNetError("the iterator is not at a batch; call next or iter_next first")


def _listed(arrays: Any) -> Any:
    return [arrays] if hasattr(arrays, "shape") else arrays


class DataIter:
    """The base of iterators.

    A subclass has reset, provide_data and provide_label. It also has either next, or iter_next and
    getdata with any of getlabel, getpad and getindex.
    """

    # These names are mangled, since users' subclasses have attributes of their own.
    __read: Callable[["DataIter"], DataBatch] | None = None
    __batch: DataBatch | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Routes our file iterators' `next` through iter_next, so getdata and the like work."""
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        if cls.__module__.startswith("mxpool.") and "next" in own and "iter_next" not in own:
            cls.__read = own["next"]
            cls.next = DataIter.next  # type: ignore[method-assign]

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
        if not self.iter_next():
            raise StopIteration
        data, label = _listed(self.getdata()), _listed(self.getlabel())
        return DataBatch(data, label, self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Moves to the next batch, and says whether there is one."""
        if (read := type(self).__read) is None:
            return False
        try:
            self.__batch = read(self)
        except StopIteration:
            return False
        return True

    def __current(self) -> DataBatch | None:
        if self.__batch is None and type(self).__read is not None:
            raise no_batch()
        return self.__batch

    def getdata(self) -> Any:
        """The batch's list of data. A file iterator gives its one array, as in MXNet."""
        return (batch := self.__current()) and batch.data[0]

    def getlabel(self) -> Any:
        """The batch's labels, in the form of getdata."""
        return (batch := self.__current()) and batch.label[0]

    def getpad(self) -> int | None:
        """How many of the batch's last rows only fill it up."""
        return batch.pad if (batch := self.__current()) else None

    def getindex(self) -> Any:
        """The numbers of the batch's rows, or None."""
        return (batch := self.__current()) and batch.index


def positive(what: str, value: Any) -> int:
    if (number := integer(what, value)) < 1:
        raise InvalidValueError(f"{what} must be positive, not {number}")
    return number


def padding_of(batch: Any) -> int:
    """How many of the last samples only fill the batch."""
    if getattr(batch, "_is_rolled_over", False):
        return 0
    return integer("a batch's pad", getattr(batch, "pad", None) or 0)
