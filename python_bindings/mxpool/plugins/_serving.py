"""What all adapters share: settings, statistics, checks, and the explanation of a refusal."""

import ctypes
import dataclasses
import importlib.metadata
import importlib.util
import os
import pathlib
import re
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from .. import _core
from .._checks import size_in_bytes
from .._errors import MXNetError

Budget: TypeAlias = int | float | str | None
Folder: TypeAlias = str | os.PathLike[str] | None

# A small and a large size, since a framework may keep its own cache for only one of the two.
_TEST_SIZES = (1000, 2 << 20)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """A framework's share of what mx.storage.stats counts, and of the spill files, in bytes."""

    num_allocs: int
    num_stale_frees: int
    in_use: int
    spilled: int
    peak_spilled: int


def configure(budget: Budget, spill_dir: Folder) -> None:
    if spill_dir is not None:
        _core.spill_to(os.fspath(spill_dir))
    if budget is not None:
        _core.set_client_budget(
            budget if isinstance(budget, str) else str(size_in_bytes("a budget", budget))
        )


def library_path(package: str) -> str:
    return str(pathlib.Path(_core.__file__).with_name(f"libmxpool_{package}.so"))


def is_loaded(library: str) -> bool:
    try:
        ctypes.CDLL(library, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


@dataclasses.dataclass(frozen=True)
class Framework:
    name: str
    package: str
    distributions: tuple[str, ...]  # the first is the one to suggest
    oldest: tuple[int, int]
    newest_major: int

    def stats(self) -> Stats:
        return Stats(**_core.client_stats(self.name))

    @property
    def _remedy(self) -> str:
        major, minor = self.oldest
        return f"pip install '{self.distributions[0]}>={major}.{minor},<{self.newest_major + 1}'"

    def _version(self) -> str:
        if self.package in sys.modules and hasattr(sys.modules[self.package], "__version__"):
            return str(sys.modules[self.package].__version__)
        found = (
            each
            for name in self.distributions
            for each in importlib.metadata.distributions(name=name)
        )
        return next((each.version for each in found), "of an unknown version")

    def require_known_version(self) -> None:
        if self.package not in sys.modules and importlib.util.find_spec(self.package) is None:
            raise MXNetError(f"{self.name} is not installed in {sys.executable}: {self._remedy}")
        version = self._version()
        found = re.match(r"(\d+)\.(\d+)", version)
        if not found or not self.oldest <= (int(found[1]), int(found[2])) < (
            self.newest_major + 1,
        ):
            raise MXNetError(
                f"this is {self.name} {version}, whose allocator mxpool does not know: "
                + self._remedy
            )

    def preload(self, its_library: str) -> bool:
        """Loads the adapter ahead of the framework. False if that was done before."""
        if is_loaded(its_library):
            if is_loaded(library_path(self.package)):
                return False
            raise MXNetError(
                f"{self.name} is loaded already, with its own allocator. Call install() before the "
                f"first `import {self.package}`, or start the script with `mxpool run script.py`"
            )
        self.require_known_version()
        ctypes.CDLL(library_path(self.package), os.RTLD_GLOBAL)
        return True

    def verify(self, is_pooled: Callable[[int], bool]) -> None:
        """Checks that tensors land in the pool. `is_pooled(size)` makes one and tests it."""
        for size in _TEST_SIZES:
            _core.take_refusal(self.name)
            try:
                landed = is_pooled(size)
            except (MemoryError, RuntimeError) as error:
                landed = bool(getattr(error, "_mxpool_refusal", ""))  # explain_in took the refusal
            # A refusal, under a small budget, also shows that the request came to the pool.
            if not landed and not _core.take_refusal(self.name):
                raise MXNetError(
                    f"a tensor of {size} bytes did not land in the pool, so no budget would hold "
                    f"for {self.name} {self._version()}. Use a build from PyPI that docs/"
                    "frameworks.md lists as tested"
                )

    def explain_in(self, error_type: type[BaseException]) -> None:
        """Adds the pool's explanation to the text of the errors that its refusals cause."""
        construct, describe = error_type.__init__, error_type.__str__

        def construct_with_refusal(error: Any, *args: Any, **kwargs: Any) -> None:
            construct(error, *args, **kwargs)
            error._mxpool_refusal = _core.take_refusal(self.name).decode(errors="replace")

        def describe_with_refusal(error: Any) -> str:
            refusal = getattr(error, "_mxpool_refusal", "")
            return f"{describe(error)}\nmxpool: {refusal}" if refusal else describe(error)

        error_type.__init__ = construct_with_refusal  # type: ignore[method-assign,assignment]
        error_type.__str__ = describe_with_refusal  # type: ignore[method-assign]
