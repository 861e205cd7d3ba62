"""Runs the manual's examples: its Python, and its mxpool commands.

A block of text right after one is what it prints. C++, CMake and the README's `py` must be quotes
of real files.
"""

import functools
import os
import re
import subprocess
import sys

import pytest

import mxpool as mx
from support import ON_GPU, PACKAGE_FOLDER, ROOT, TESTS, host_only, mxnet_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = [page for page in PAGES if page.parent.name != "internals" and page.stem != "reference"]
BLOCK = re.compile(r"```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
SEPARATOR = "-- next example --"


def examples_in(page):
    for language, code, printed in BLOCK.findall(page.read_text()):
        if language == "python":
            yield code, printed
        elif language == "sh" and code.startswith("mxpool "):
            command = f"{{sys.executable}} -m {code.strip()}"
            yield f"subprocess.run(f{command!r}, shell=True, check=True)", printed


def name_of(page):
    return str(page.relative_to(ROOT))


def programs():
    """A page's examples run in order in one process, but those for MXNet in its own Python."""
    for page in PAGES:
        for has_mxnet in (False, True):
            chosen = [
                each for each in examples_in(page) if ("import mxnet" in each[0]) == has_mxnet
            ]
            if chosen:
                yield pytest.param(page, chosen, has_mxnet, id=name_of(page) + "-mxnet" * has_mxnet)


@pytest.mark.parametrize(("page", "examples", "has_mxnet"), list(programs()))
def test_examples(page, examples, has_mxnet, tmp_path):
    if ON_GPU and page.name != "README.md":
        pytest.skip("runs with the CPU back end")
    codes, expected = zip(*examples, strict=True)
    python = mxnet_python(same_version=True) if has_mxnet else sys.executable
    if "--workers" in "".join(codes):
        pytest.importorskip("distributed")
    script = "import subprocess, sys\n" + f"\nprint({SEPARATOR!r})\n".join(codes)
    environment = os.environ | {"PYTHONPATH": PACKAGE_FOLDER}
    result = subprocess.run(
        [python, "-uc", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    for printed, wanted in zip(result.stdout.split(SEPARATOR), expected, strict=True):
        assert not wanted or printed.strip() == wanted.strip()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_quoted_code_and_links(page):
    sources = [
        *ROOT.glob("ops/*/*/*"),
        *ROOT.glob("include/mxpool/*"),
        *ROOT.glob("examples/cpp/*.*"),
        *ROOT.glob("examples/*.py"),
    ]
    lines = {line.strip() for path in sources for line in path.read_text().splitlines()}
    for language, code, _ in BLOCK.findall(page.read_text()):
        if language in ("cpp", "cmake") or (language, page.name) == ("py", "README.md"):
            assert {line.strip() for line in code.splitlines()} <= lines
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@host_only
@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_the_names_in_the_text_exist(page):
    spans = re.findall(r"`([^`]+)`", BLOCK.sub("", page.read_text()))
    for name in re.findall(r"(?<![\w./])(?:mx\.|(?=nd\.|sym\.))([\w.]*\w)", " ".join(spans)):
        functools.reduce(getattr, name.split("."), mx)
    options = set(re.findall(r"--[\w-]+", (TESTS / "public_names.txt").read_text()))
    for span in spans:
        if span.startswith(("--", "mxpool ")):
            assert set(re.findall(r"--[\w-]+", span)) <= options


@host_only
def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 15_000
