"""Every error is an MXNetError, and also the built-in type that Python code would expect."""

from typing import Any


class MXNetError(RuntimeError):
    """The base of mxpool's errors."""

    __module__ = "mxpool"


class OutOfMemoryError(MXNetError, MemoryError):
    """A request that the budget, the device or the machine could not hold. Sizes are in bytes."""

    __module__ = "mxpool"

    def __init__(self, message: str, requested: int = 0, budget: int = 0, in_use: int = 0) -> None:
        super().__init__(message)
        self.requested = requested
        self.budget = budget
        self.in_use = in_use

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self.args, self.requested, self.budget, self.in_use)


class TooManyPairsError(OutOfMemoryError):
    """From search.within. `threshold` would fit, and is None if none that leaves a pair would."""

    def __init__(
        self, message: str, requested: int, budget: int, in_use: int, threshold: float | None
    ) -> None:
        super().__init__(message, requested, budget, in_use)
        self.threshold = threshold

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self.args, self.requested, self.budget, self.in_use, self.threshold)


class InvalidValueError(MXNetError, ValueError):
    pass


class InvalidIndexError(MXNetError, IndexError):
    pass


class InvalidTypeError(MXNetError, TypeError):
    pass


class UnsupportedError(MXNetError, NotImplementedError):
    pass


class FileError(OSError, MXNetError):
    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno
