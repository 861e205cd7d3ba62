"""Where arrays live."""

import contextvars

from . import _core
from ._checks import choice, integer
from ._errors import InvalidTypeError, InvalidValueError

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]

_DEVICE_TYPES = ("cpu", "gpu", "cpu_pinned")


class _Current:
    def __get__(self, instance: object, owner: object) -> "Context":
        return current_context()


class Context:
    """A device. Inside `with ctx:`, it is where this thread's new arrays go."""

    __slots__ = ("_key",)
    default_ctx = _Current()

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            self._key: tuple[int, int] = device_type._key
            return
        device_id = integer("device_id", device_id)
        if not 0 <= device_id < 2**31:
            raise InvalidValueError(f"device_id is {device_id}, but devices are numbered from 0")
        self._key = (choice("device_type", device_type, _DEVICE_TYPES) + 1, device_id)

    @property
    def device_type(self) -> str:
        """One of "cpu", "gpu" or "cpu_pinned"."""
        return _DEVICE_TYPES[self._key[0] - 1]

    @property
    def device_typeid(self) -> int:
        """MXNet's code for the type: 1 for cpu, 2 for gpu and 3 for cpu_pinned."""
        return self._key[0]

    @property
    def device_id(self) -> int:
        """The number of the device, from 0."""
        return self._key[1]

    def empty_cache(self) -> None:
        """Gives the pool's cached pages back to the device or the operating system."""
        _core.empty_cache(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> "Context":
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])


_entered = contextvars.ContextVar[tuple[Context, ...]]("contexts", default=(Context("cpu"),))


def cpu(device_id: int = 0) -> Context:
    """The host. All numbers share one pool."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """The host, in memory that GPUs copy at full speed. It counts against the host's budget."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """A GPU, by its number."""
    return Context("gpu", device_id)


def current_context() -> Context:
    """Where new arrays go: the context of the innermost `with ctx:`, or else the host."""
    return _entered.get()[-1]


def num_gpus() -> int:
    """The number of GPUs that mxpool can use.

    It is 0 without a driver, in a build without CUDA, and in a child forked after CUDA started.
    """
    return _core.num_gpus()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and total bytes of a GPU."""
    return _core.memory_info(gpu(device_id)._key)


def _key_of(ctx: Context | None) -> tuple[int, int]:
    if ctx is None:
        return current_context()._key
    if not isinstance(ctx, Context):
        raise InvalidTypeError(f"expected a context such as mx.cpu() or mx.gpu(0), not {ctx!r}")
    return ctx._key
