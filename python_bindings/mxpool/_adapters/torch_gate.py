"""Where PyTorch's calls are handed to `_wide`. Import it after PyTorch.

`adapters/torch_gate.cc` asks for a dispatch mode around each call whose result may be wide.
"""

import atexit
import contextlib
import ctypes
import functools
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from .._hooks import hook_that_pushes
from . import PACKAGE_FOLDER
from .framework import library_path

NOWHERE, ON_HOST, EVERYWHERE = range(3)  # as Laziness numbers them
_OF_GRADIENTS, _EYE = 1, 2  # as the gate's Kind numbers them
_Function = TypeVar("_Function", bound=Callable[..., Any])
_C = torch._C
# The nodes whose formulas make a wide gradient from a small one, and do so by operators alone.
_SPREADING_NODES = re.compile(
    r"(Sum|Nansum|Mean|Max|Min|Median|Nanmedian|Mode|Kthvalue|Topk|Sort|Select|Slice|Diagonal|"
    r"Trace|Split|SplitWithSizes|AsStrided|Gather|Index|IndexSelect|UnsafeIndex|Take)"
    r"Backward\d(_copy)?"
)
_laziness = NOWHERE
_libraries: list[Any] = []


class _Thread(threading.local):
    may_bear: bool | None = None


_thread = _Thread()


def untraced(function: _Function) -> _Function:
    """torch.compile leaves the function alone, and all that it calls."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(function.__code__, skip)
    return function


@contextlib.contextmanager
def births(are_allowed: bool) -> Iterator[None]:
    outer, _thread.may_bear = _thread.may_bear, are_allowed
    try:
        yield
    finally:
        _thread.may_bear = outer


@contextlib.contextmanager
def as_kernel() -> Iterator[None]:
    """PyTorch turns off more for a handler than for a kernel, which may need a conjugate's bit."""
    keys, turn_off = _C.DispatchKey, _C._SetExcludeDispatchKeyGuard
    with (
        turn_off(keys.Conjugate, False),
        turn_off(keys.Negative, False),
        turn_off(keys.ZeroTensor, False),
        _C.DisableTorchFunction(),
        births(False),
    ):
        yield


def serves(device: Any) -> bool:
    return _laziness >= {"cpu": ON_HOST, "cuda": EVERYWHERE}.get(device.type, EVERYWHERE + 1)


def may_bear_here(is_unsafe: bool) -> bool:
    """Not inside one of PyTorch's kernels, which would read the memory, nor while it traces."""
    is_allowed = not is_unsafe if _thread.may_bear is None else _thread.may_bear
    is_traced = _C._len_torch_dispatch_stack() or _C._get_tracing_state()
    return is_allowed and not is_traced and _C._functorch.peek_interpreter_stack() is None


def wide() -> Any:
    """A job's Python may have loaded only the adapters, from a folder that is not on its path."""
    if "mxpool" not in sys.modules:
        path = os.path.join(PACKAGE_FOLDER, "__init__.py")
        spec: Any = importlib.util.spec_from_file_location("mxpool", path)
        sys.modules["mxpool"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["mxpool"])
    return importlib.import_module("mxpool._wide")


def _may_be_wide(elements: float, tensors: list[Any]) -> bool:
    """A rough test, which spares most programs the import. `_wide` has the exact one."""
    size = elements * max([4 if tensors else 8, *(each.itemsize for each in tensors)])
    if any(
        each.nbytes >= size
        for each in tensors
        if each.layout == torch.strided and each.is_contiguous()
    ):
        return False
    is_large = _laziness == EVERYWHERE or 8 * size > _library().mxpool_get_budget(-1)
    return is_large and _has_numpy()


@functools.cache
def _has_numpy() -> bool:
    """The package needs it, and a job's Python may be of another environment."""
    return importlib.util.find_spec("numpy") is not None


class _Mode:
    def __init__(self, elements: float, kind: int) -> None:
        self._elements, self._kind = elements, kind

    @untraced
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tensors = kwargs or {}, [each for each in args if isinstance(each, torch.Tensor)]
        is_ours = all(each.__module__.startswith("mxpool.") for each in types)
        with as_kernel():
            if self._kind == _OF_GRADIENTS and not types:
                return wide().spread(op, args, kwargs)
            if self._kind != _OF_GRADIENTS and is_ours and _may_be_wide(self._elements, tensors):
                return wide().dispatch(op, args, kwargs, may_bear=True)
            return op(*args, **kwargs)


@untraced
def _find_mode(elements: float, kind: int) -> _Mode | None:
    if kind == _OF_GRADIENTS:
        node = _C._current_autograd_node() if "mxpool._wide" in sys.modules else None
        is_unsafe = node is None or not _SPREADING_NODES.fullmatch(node.name())
    elif kind == _EYE:  # a factory always runs below autograd, so ask whether Python called it
        caller = sys._getframe().f_back
        is_unsafe = caller is None or "eye" not in caller.f_code.co_names
    else:
        is_unsafe = _C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.AutogradFunctionality)
        is_unsafe = is_unsafe and not torch.is_inference_mode_enabled()
    return _Mode(elements, kind) if may_bear_here(is_unsafe) else None


_PUSH_MODE = hook_that_pushes(_find_mode, _C._push_on_torch_dispatch_stack)


def intercept(op: Any, key: str, function: Callable[..., Any]) -> None:
    """Has the dispatcher call `function(proceed, *arguments)` for an operator at a key."""
    own = getattr(_C.DispatchKey, key)

    @untraced
    def kernel(keys: Any, *args: Any) -> Any:
        return function(functools.partial(op.redispatch, keys.remove(own)), *args)

    _libraries[0].impl(op, kernel, key, with_keyset=True)


def call_before_write(address: int | None) -> None:
    """A C function or None, for writes to the storages that are marked with PyTorch's warning."""
    _library().mxpool_torch_call_before_write(ctypes.c_void_p(address))


def _index(proceed: Any, table: Any, indices: list[Any]) -> Any:
    """The gate cannot see into a list. Only calls from above autograd come by this key."""
    kinds = (torch.Tensor, torch.nn.Parameter)
    ids: Any = indices[0] if len(indices) == 1 and type(table) in kinds else None
    is_lookup = type(ids) in kinds and may_bear_here(False) and not table.is_nested
    if is_lookup and table.dim() > 0 and ids.numel() > len(table) > 0:
        elements = ids.numel() * table.numel() / len(table)
        if _may_be_wide(elements, [table, ids]):
            return wide().dispatch(torch.ops.aten.index.Tensor, (table, indices), {}, may_bear=True)
    return proceed(table, indices)


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path("torch"))
    library.mxpool_get_budget.restype = ctypes.c_size_t
    library.mxpool_torch_open_gate.argtypes = ctypes.c_void_p, ctypes.c_double
    atexit.register(library.mxpool_torch_open_gate, None, 0)
    atexit.register(library.mxpool_torch_call_before_write, None)
    return library


def set_laziness(laziness: int, fewest_elements: float | None = None) -> None:
    """The gate goes by the host's budget, unless it is told how few elements may be wide."""
    global _laziness
    if laziness != NOWHERE and not _libraries:
        _libraries.append(torch.library.Library("aten", "IMPL"))
        intercept(torch.ops.aten.index.Tensor, "ADInplaceOrView", _index)
    if fewest_elements is None:
        fewest_elements = 1 << 20 if laziness == EVERYWHERE else -1
    callback = _PUSH_MODE if laziness != NOWHERE else None
    is_open = _library().mxpool_torch_open_gate(callback, fewest_elements) == 0
    _laziness = laziness if is_open else NOWHERE
