"""Checks that the package's imports have layers and no circles."""

import ast
import graphlib
import pathlib
import sys
from collections.abc import Iterator

# From the bottom up. A module or package may import those of the layers below it.
LAYERS = [
    "_core _hooks _errors _warnings _site _temporary",
    "_adapters _archives _arithmetic _checks _dtypes _plot _text _transaction attribute base",
    "_custom _registry _trace_file context lr_scheduler",
    "_traces _wide nd test_utils",
    "autograd initializer io metric random storage sym",
    "model operator optimizer plugins search",
    "callback kvstore mod sklearn",
    "_cli __init__",
    "__main__",
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
Module = tuple[str, ...]


def imports_in(node: ast.AST) -> Iterator[ast.ImportFrom]:
    """The relative ones that run, also from inside functions."""
    if isinstance(node, ast.ImportFrom) and node.level:
        yield node
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        node = ast.Module(node.orelse, [])
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child)


def uses_in(package: pathlib.Path) -> dict[Module, set[Module]]:
    files = {
        path.relative_to(package).with_suffix("").parts: path for path in package.rglob("*.py")
    }
    known = {*files, ("_core",), ("_hooks",)}
    uses: dict[Module, set[Module]] = {module: set() for module in files}
    for module, path in files.items():
        for node in imports_in(ast.parse(path.read_text(encoding="utf-8"))):
            source = module[: -node.level] + tuple(node.module.split(".") if node.module else ())
            for name in (alias.name for alias in node.names):
                places = (*source, name), (*source, name, "__init__"), source, (*source, "__init__")
                uses[module].update([place for place in places if place in known][:1])
    return {module: others - {module} for module, others in uses.items()}


def problems(package: pathlib.Path) -> Iterator[str]:
    uses = uses_in(package)
    for module, others in uses.items():
        if module[0] not in LAYER_OF:
            yield f"{module[0]} is in no layer"
            continue
        for other in others:
            if other[0] != module[0] and LAYER_OF.get(other[0], 0) >= LAYER_OF[module[0]]:
                yield f"{'.'.join(module)} imports {other[0]}, which is not below it"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as cycle:
        yield f"these modules import each other: {', '.join(map('.'.join, cycle.args[1]))}"


if __name__ == "__main__":
    found = sorted(set(problems(pathlib.Path(sys.argv[1]))))
    print("\n".join(found) or "imports: they point one way")
    sys.exit(bool(found))
