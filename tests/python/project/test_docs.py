"""Runs the manual's examples: its Python, and its mxpool commands.

A block of text right after one is what it prints. C++, CMake and the README's `py` must be quotes
of real files.
"""

import os
import re
import subprocess
import sys

import pytest

from support import ON_GPU, PACKAGE_FOLDER, ROOT, mxnet_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
SEPARATOR = "-- next example --"


def examples_in(page):
    for language, code, printed in BLOCK.findall(page.read_text()):
        if language == "python":
            yield code, printed
        elif language == "sh" and code.startswith("mxpool "):
            command = f"{{sys.executable}} -m {code.strip()}"
            yield f"subprocess.run(f{command!r}, shell=True, check=True)", printed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples_in(page))], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    if ON_GPU and page.name != "README.md":
        pytest.skip("runs with the CPU back end")
    codes, expected = zip(*examples_in(page), strict=True)
    python = mxnet_python(same_version=True) if "import mxnet" in "".join(codes) else sys.executable
    if "--workers" in "".join(codes):
        pytest.importorskip("distributed")
    (tmp_path / "train.py").write_text("import mxnet\nmxnet.nd.ones(3).wait_to_read()")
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
