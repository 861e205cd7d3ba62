"""What all adapters share: checks, and the explanation of a refusal."""

import ctypes
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._hooks import count_requests, take_refusal
from . import PACKAGE_FOLDER

# A small and a large size, since a framework may keep its own cache for only one of the two.
_TEST_SIZES = (1000, 300 << 10)


def error(message: str) -> Exception:
    """An MXNetError, or its base class in a program that has not imported mxpool."""
    kind: type[Exception] = getattr(sys.modules.get("mxpool._errors"), "MXNetError", RuntimeError)
    return kind(message)


def library_path(name: str) -> str:
    return os.path.join(PACKAGE_FOLDER, f"libmxpool_{name}.so")


def loaded(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library, os.RTLD_NOLOAD)
    except OSError:
        return None


def folder_of(package: str) -> str | None:
    """Where it is installed. This does not import it."""
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


class Framework(NamedTuple):
    name: str
    package: str
    distribution: str  # the one to suggest
    oldest: tuple[int, int]
    newest_major: int
    version_file: str  # in the package's folder
    version_pattern: str = r"""__version__\W+(?:str\W+)?(\d[^'"]*)"""

    @property
    def _remedy(self) -> str:
        major, minor = self.oldest
        return f"pip install '{self.distribution}>={major}.{minor},<{self.newest_major + 1}'"

    def version(self) -> str:
        if hasattr(sys.modules.get(self.package), "__version__"):
            return str(sys.modules[self.package].__version__)
        if (folder := folder_of(self.package)) is None:
            raise error(f"{self.name} is not installed in {sys.executable}: {self._remedy}")
        try:
            with open(os.path.join(folder, self.version_file), encoding="utf-8") as file:
                found = re.search(self.version_pattern, file.read())
        except OSError:
            found = None
        return found[1] if found else "of an unknown version"

    def require_known_version(self) -> None:
        found = re.match(r"(\d+)\.(\d+)", self.version())
        numbers = (int(found[1]), int(found[2])) if found else ()
        if not self.oldest <= numbers < (self.newest_major + 1,):
            raise error(
                f"this is {self.name} {self.version()}, whose allocator mxpool does not know: "
                + self._remedy
            )

    def is_preloaded(self, its_library: str) -> bool:
        """Raises if it is too late to load the adapter ahead of the framework."""
        if loaded(its_library) and not loaded(library_path(self.package)):
            raise error(
                f"{self.name} is loaded already, with its own allocator. Call install() before the "
                f"first `import {self.package}`, or start the script with `mxpool run script.py`"
            )
        return loaded(its_library) is not None

    def preload(self) -> None:
        ctypes.CDLL(library_path(self.package), os.RTLD_GLOBAL)

    def verify(self, allocate: Callable[[int], object]) -> None:
        """Checks that the tensors which `allocate(size)` makes land in the pool."""
        for size in _TEST_SIZES:
            take_refusal(self.name)
            before = count_requests(self.name)
            try:
                allocate(size)
                landed = count_requests(self.name) > before
            except (MemoryError, RuntimeError) as refusal:
                landed = bool(getattr(refusal, "_mxpool_refusal", ""))  # explain_in has taken it
            # A refusal, under a small budget, also shows that the request came to the pool.
            if not (take_refusal(self.name) or landed):
                raise error(
                    f"a tensor of {size} bytes did not land in the pool, so no budget would hold "
                    f"for {self.name} {self.version()}. Use a build from PyPI that docs/"
                    "jobs.md lists as tested"
                )

    def explain_in(
        self, error_type: type[BaseException], advice_for: Callable[[Any], str] = lambda _: ""
    ) -> None:
        """Adds the pool's explanation to the text of the errors that its refusals cause.

        `advice_for(error)` may add to the remedies with which that explanation ends.
        """
        construct, describe = error_type.__init__, error_type.__str__

        def construct_with_refusal(raised: Any, *args: Any, **kwargs: Any) -> None:
            construct(raised, *args, **kwargs)
            refusal = take_refusal(self.name)
            advice = refusal and advice_for(raised)
            raised._mxpool_refusal = f"{refusal.rstrip()}\n  {advice}" if advice else refusal

        def describe_with_refusal(raised: Any) -> str:
            refusal = getattr(raised, "_mxpool_refusal", "")
            return f"{describe(raised)}\nmxpool: {refusal}" if refusal else describe(raised)

        error_type.__init__ = construct_with_refusal  # type: ignore[method-assign,assignment]
        error_type.__str__ = describe_with_refusal  # type: ignore[method-assign]
