"""Running code just before and just after another package is first imported."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType


class _Hooks(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.before: dict[str, Callable[[], None]] = {}
        self.after: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.before and name not in self.after:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # Each package has its own loader object, so patching it is safe. The hooks run on
        # execution, so merely asking whether the package exists runs none.
        if spec is not None and spec.loader is not None and spec.submodule_search_locations:
            execute = spec.loader.exec_module

            def execute_between_hooks(module: ModuleType) -> None:
                if module.__name__ != name:
                    return execute(module)
                if name in self.before:
                    self.before[name]()
                execute(module)
                if name in self.after:
                    self.after[name](sys.modules.get(name, module))
                self.before.pop(name, None)
                self.after.pop(name, None)

            spec.loader.exec_module = execute_between_hooks  # type: ignore[method-assign]
        return spec


_hooks = _Hooks()


def _enlisted() -> _Hooks:
    if _hooks not in sys.meta_path:
        sys.meta_path.insert(0, _hooks)
    return _hooks


def before_import(package: str, hook: Callable[[], None]) -> None:
    _enlisted().before[package] = hook


def after_import(package: str, hook: Callable[[ModuleType], None]) -> None:
    _enlisted().after[package] = hook
