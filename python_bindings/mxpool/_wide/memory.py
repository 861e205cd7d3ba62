"""Plain tensors' memory as the engine sees it, and what is said when there is none."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._adapters import torch_gate
from .._errors import OutOfMemoryError

nodes = _core.nodes
Shape = tuple[int, ...]

CODES = {getattr(torch, name): code for code, name, *_ in _core.dtypes}
DTYPES = {code: dtype for dtype, code in CODES.items()}
_HOST, _GPU = 1, 2
_KEYS = torch._C.DispatchKey
_ABOVE_US = torch._C.DispatchKeySet(_KEYS.AutogradFunctionality)
for _key in (_KEYS.AutogradOther, _KEYS.ADInplaceOrView, _KEYS.AutocastCPU, _KEYS.AutocastCUDA):
    _ABOVE_US = _ABOVE_US.add(_key)


class _Doing(threading.local):
    what = "a read"
    is_only_reading = False


_doing = _Doing()
# One thread at a time works on lazy tensors. The engine's own threads keep the cores busy.
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Within it, PyTorch's operators on plain tensors run as they are, and nothing records them."""
    with torch._C._ExcludeDispatchKeyGuard(_ABOVE_US), torch_gate.as_kernel():
        yield


@contextlib.contextmanager
def serving(what: str) -> Iterator[None]:
    outer, _doing.what = _doing.what, what
    try:
        with _lock, unseen():
            yield
    except OutOfMemoryError as refusal:
        raise torch.OutOfMemoryError(f"{what} of a wide tensor{_at_line()}: {refusal}") from None
    finally:
        _doing.what = outer


def context_of(device: Any) -> tuple[int, int]:
    return (_GPU, device.index) if device.type == "cuda" else (_HOST, 0)


def device_of(context: tuple[int, int]) -> Any:
    return torch.device("cuda", context[1]) if context[0] == _GPU else torch.device("cpu")


@contextlib.contextmanager
def only_reading() -> Iterator[None]:
    """Within it, asking for a tensor's address announces no write."""
    _doing.is_only_reading = True
    try:
        yield
    finally:
        _doing.is_only_reading = False


def is_only_reading() -> bool:
    return _doing.is_only_reading


def borrowed(tensor: Tensor) -> _core.Array:
    """Of a contiguous tensor, at any address. On a GPU, this waits for PyTorch's streams."""
    with only_reading():
        capsule = torch._C._to_dlpack(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8))
    array: _core.Array = nodes.reinterpreted(
        _core.borrow(capsule), tensor.shape, CODES[tensor.dtype]
    )
    return array


def _at_line() -> str:
    line = os.fsdecode(_core.script_line()).encode(errors="replace").decode()
    return f", at {line}" if line else ""


def _described(shape: Sequence[int], dtype: Any) -> str:
    size = _core.format_size(math.prod(shape) * dtype.itemsize)
    return f"{str(dtype).removeprefix('torch.')} {tuple(shape)}, {size}{_at_line()}"


def note(what: str, shape: Sequence[int], dtype: Any) -> None:
    """For the summary."""
    if _core.is_watched():
        _core.note_tensor(f"{what} {_doing.what}: {_described(shape, dtype)}")


def allocate(shape: Sequence[int], strides: Sequence[int], dtype: Any, device: Any) -> Tensor:
    try:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    except RuntimeError as refusal:
        raise torch.OutOfMemoryError(
            f"{_doing.what} of a lazy tensor has to store {_described(shape, dtype)}. A smaller "
            f"part or --spill-dir may let it go on.\n{refusal}"
        ) from None
