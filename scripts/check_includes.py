"""Checks that includes point one way, and that only CUDA sources see CUDA's headers."""

import graphlib
import pathlib
import re
import sys
from collections.abc import Iterator

# A family's typed functions and gradients call those of other families, so they stand above all the
# primitives.
TYPED = "ops/families/*/functions"
# From the bottom up. A folder may include those of its own layer, if that makes no cycle.
LAYERS = [
    "include/",
    "adapters/",
    "storage/base/",
    "storage/device/",
    "storage/pool/",
    "storage/job/",
    "storage/array/",
    "storage/io/",
    "storage/frameworks/",
    "storage/mxnet/",
    "storage/preload/",
    "ops/engine/region/",
    "ops/engine/expr/",
    "ops/engine/plan/",
    "ops/engine/read/",
    "ops/engine/array/",
    "ops/families/",
    "ops/families/autograd/",
    "ops/families/optimizer/",
    TYPED,
    "ops/mxnet/registry/",
    "ops/mxnet/catalog/",
    "ops/mxnet/graph/",
    "cpp_api/",
    "python_bindings/",
]
CUDA_HEADER = re.compile(
    r"cuda\w*\.h|(cub|thrust)/.*|.*\.cuh|storage/device/cuda/(?!cuda_device\.h).*"
)


def is_typed(path: str) -> bool:
    return re.fullmatch(r"ops/families/\w+/(functions|gradients)\.\w+", path) is not None


def layer_of(path: str) -> int | None:
    if is_typed(path):
        return LAYERS.index(TYPED)
    matches = [folder for folder in LAYERS if path.startswith(folder)]
    return LAYERS.index(max(matches, key=len)) if matches else None


def folder_of(path: str) -> str:
    return (
        TYPED if is_typed(path) else "/".join(path.split("/")[:-1][: 2 + path.startswith("ops/")])
    )


def problems(root: pathlib.Path) -> Iterator[str]:
    uses: dict[str, set[str]] = {}
    tops = {folder.split("/")[0] for folder in LAYERS}
    for file in sorted(file for top in tops for file in (root / top).rglob("*.[hc]*")):
        path = file.relative_to(root).as_posix()
        if file.suffix not in (".h", ".cc", ".cu", ".cuh"):
            continue
        sees_cuda = file.suffix in (".cu", ".cuh") or path.startswith("storage/device/cuda/")
        for mark, name in re.findall(r'^#include ([<"])(.*?)[>"]', file.read_text(), re.MULTILINE):
            if CUDA_HEADER.fullmatch(name) and not sees_cuda:
                yield f"{path} is no CUDA source, but includes {name}"
            if mark == "<" or name == "build_facts.h":
                continue
            name = f"include/{name}" if name.startswith("mxpool/") else name
            if (layer := layer_of(name)) is None or layer > (layer_of(path) or 0):
                yield f"{path} includes {name}, which is not below it"
            elif folder_of(name) != folder_of(path):
                uses.setdefault(folder_of(path), set()).add(folder_of(name))
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as cycle:
        yield f"these folders include each other: {', '.join(cycle.args[1])}"


if __name__ == "__main__":
    found = sorted(set(problems(pathlib.Path(sys.argv[1]))))
    print("\n".join(found) or "includes: they point one way")
    sys.exit(bool(found))
