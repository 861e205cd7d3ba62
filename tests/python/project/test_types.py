"""What editors, type checkers and readers are told about the public functions."""

import importlib
import inspect
import pathlib
import re
import subprocess
import sys

import pytest

from mxpool import nd, sym
from support import ROOT, assert_same, host_only

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

pytestmark = host_only

# Under --strict, an ignore that silences nothing is an error too.
TYPED_USE = """
import numpy as np
from typing_extensions import assert_type

import mxpool as mx
from mxpool import nd, sym
from mxpool.nd import NDArray

a, x = nd.ones((2, 2)), sym.var("x")
assert_type(nd.dot(a, np.ones(2), True), NDArray)
assert_type(nd.sparse.dot(a, a).sum(axis=(0, 1)), NDArray)
assert_type(~(2 * a @ a // 2 > 1) & (a == a), NDArray)
assert_type(nd.maximum(a, 0), NDArray)
assert_type(nd.topk(a, k=2), NDArray)
assert_type(a.topk(k=2, ret_typ="both"), list[NDArray])
assert_type(a.split(2), list[NDArray])
assert_type(nd.split(a, 1), NDArray)
assert_type(a.tostype("csr").indptr, NDArray)
assert_type(sym.FullyConnected(x, num_hidden=2).relu() + 1, sym.Symbol)
assert_type(sym.sparse.dot(x, sym.contrib.SparseEmbedding(x)), sym.Symbol)
assert_type(mx.mod.Module(x).predict(a, always_output_list=True), list[NDArray])
mx.mod.Module(x).predict(a).as_numpy()  # type: ignore[union-attr]
nd.dot(a, a, transpose=True)  # type: ignore[call-arg]
assert_type(nd.topk(a, np.int64(0), np.int32(1)).take(a, np.int64(0)), NDArray)
mx.search.topk(a, nd.load("list.params")[0], np.int64(1))
nd.dot(a)  # type: ignore[call-arg]
nd.dot(a, x)  # type: ignore[arg-type]
nd.no_such_operator  # type: ignore[attr-defined]
a.no_such_method  # type: ignore[attr-defined]
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module


def test_the_generated_files_are_current(script):
    files = script("generate_api").generated()
    stale = [str(path) for path, text in files.items() if path.read_text("utf-8") != text]
    assert not stale, "run python scripts/generate_api.py"


def test_the_stubs_are_in_the_package():
    for module in (nd, sym):
        assert pathlib.Path(module.__file__).with_name("_stubs.pyi").is_file()


def test_every_public_function_has_a_docstring(script):
    reference = script("api_reference")
    described = list(filter(reference.is_described, reference.entries()))
    assert {"mx.nd.dot", "mx.mod.Module.predict"} <= {entry.path for entry in described}
    assert [entry.path for entry in described if not reference.summary(entry)] == []


def test_a_signature_gives_the_order_that_calls_use():
    a = nd.array([[1, 2], [3, 4]])
    named = inspect.signature(nd.dot).bind(a, a, False, True).arguments
    assert_same(nd.dot(**named), a.asnumpy() @ a.asnumpy().T)


def test_the_manuals_examples_and_every_public_name_type_check(script, tmp_path):
    pytest.importorskip("mypy")
    paths = [entry.path for entry in script("api_reference").entries()]
    sources = {"typed_use": TYPED_USE, "names": "\n".join(["import mxpool as mx", *paths])}
    for page in PAGES:
        examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        sources[f"{page.parent.name}_{page.stem}".replace("-", "_")] = "\n".join(examples)
    for name, code in sources.items():
        (tmp_path / f"{name}.py").write_text(code)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", *tmp_path.glob("*.py")],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
