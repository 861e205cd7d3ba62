"""Running code just before and just after another package is first imported."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    Hook = Callable[[str], None]  # it is given the package's name


class _Hooks:
    def __init__(self) -> None:
        self.before: dict[str, Hook] = {}
        self.after: dict[str, Hook] = {}

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in self.before and name not in self.after:
            return None
        # A finder of the older protocol has no find_spec, and gets its turn after this one.
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # Each package has its own loader object, so patching it is safe. The hooks run on
        # execution, so merely asking whether the package exists runs none.
        if spec is not None and spec.loader is not None and spec.submodule_search_locations:
            execute = spec.loader.exec_module

            def execute_between_hooks(module: "ModuleType") -> None:
                if module.__name__ != name:
                    return execute(module)
                if name in self.before:
                    self.before[name](name)
                execute(module)
                if name in self.after:
                    self.after[name](name)
                self.before.pop(name, None)
                self.after.pop(name, None)

            spec.loader.exec_module = execute_between_hooks  # type: ignore[method-assign]
        return spec


_hooks = _Hooks()


def _enlisted() -> _Hooks:
    if _hooks not in sys.meta_path:
        sys.meta_path.insert(0, _hooks)
    return _hooks


def before_import(package: str, hook: "Hook") -> None:
    _enlisted().before[package] = hook


def after_import(package: str, hook: "Hook") -> None:
    _enlisted().after[package] = hook
