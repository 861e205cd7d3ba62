"""`mxpool run` starts a program as `python` does, and draws its use of memory."""

import os
import py_compile
import subprocess
import zipapp

import pytest

from frameworks import RUN, needs, python
from support import host_only

pytestmark = host_only

DESCRIBES_ITSELF = """
import atexit, pickle, sys, threading
print(sorted(globals()), type(__builtins__), type(__loader__), __spec__ and __spec__.name)
print(__name__, __file__, __cached__, repr(__package__), sys.argv, sys.path)
class Own:
    pass
def copy(when):
    print(when, pickle.loads(pickle.dumps(Own())).__class__ is Own, sys.argv)
atexit.register(copy, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), copy("in a thread"))).start()
"""


def assert_same_as_python(folder, *words, **environment):
    stock, ours = (
        python(*launcher, *words, cwd=folder, check=False, **environment) for launcher in ((), RUN)
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        stock.returncode,
        stock.stdout,
        stock.stderr,
    )
    return ours


@pytest.fixture
def programs(tmp_path):
    (tmp_path / "app").mkdir()
    for name in ("job.py", "__main__.py", "app/__main__.py", "app/job.py"):
        (tmp_path / name).write_text(DESCRIBES_ITSELF)
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.zip")
    py_compile.compile(tmp_path / "job.py", tmp_path / "compiled.pyc")
    return tmp_path


@pytest.mark.parametrize(
    "words", ["job.py", "./app/../job.py", "compiled.pyc", "app", "app.zip", "-m app.job", "-m app"]
)
def test_a_program_sees_what_it_does_under_python(programs, words):
    result = assert_same_as_python(programs, *words.split(), "--budget", "x")
    assert "in a thread True" in result.stdout
    assert "at exit True" in result.stdout


@pytest.mark.parametrize("name", ["job.py", "app"])
def test_a_safe_path_is_kept(programs, name):
    assert_same_as_python(programs, name, PYTHONSAFEPATH="1")


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("job.py", "def fail():\n    raise OSError('own') from KeyError(1)\nfail()"),
        ("-m job", "1 / 0"),
        ("job.py", "x = (1 2)\n"),
        ("job.py", "raise KeyboardInterrupt"),
        ("job.py", "raise SystemExit('why')"),
        ("job.py", "import sys\nsys.excepthook = lambda *e: print(e[2].tb_lineno)\n1 / 0"),
    ],
)
def test_a_failure_reads_and_ends_as_under_python(tmp_path, words, code):
    (tmp_path / "job.py").write_text(code)
    assert assert_same_as_python(tmp_path, *words.split()).returncode != 0


def test_the_scripts_own_modules_and_sitecustomize_are_the_ones_imported(tmp_path):
    (tmp_path / "site").mkdir()
    for name in ("calendar", "csv", "signal", "argparse", "site/sitecustomize"):
        (tmp_path / f"{name}.py").write_text("print(__name__)")
    (tmp_path / "run").mkdir()
    (tmp_path / "job.py").write_text("import numpy, calendar, csv, signal, argparse")
    path = f"{os.environ.get('PYTHONPATH', '')}:{tmp_path / 'site'}".lstrip(":")
    result = python(*RUN, "../job.py", cwd=tmp_path / "run", PYTHONPATH=path, PYTHONUNBUFFERED="1")
    assert result.stdout.split() == ["sitecustomize"] * 2 + [
        "calendar",
        "csv",
        "signal",
        "argparse",
    ]


def test_imports_fail_and_warn_as_under_python(tmp_path):
    (tmp_path / "old.py").write_text(
        "import warnings\nwarnings.warn('old', stacklevel=2)\nimport absent"
    )
    (tmp_path / "job.py").write_text("""
import sys
class OlderFinder:
    def find_module(self, name, path=None):
        return None
sys.meta_path.append(OlderFinder())
try:
    import mxnet
except ImportError:
    import old
""")
    assert "job.py:10: UserWarning" in assert_same_as_python(tmp_path, "job.py").stderr


def test_the_interpreters_options_are_kept(tmp_path):
    (tmp_path / "job.py").write_text("import sys\nprint(sys.flags.optimize, sys.warnoptions)")
    assert (
        python("-W", "once", "-Om", "mxpool", "run", "job.py", cwd=tmp_path).stdout
        == "1 ['once']\n"
    )


def test_a_static_program_is_refused(tmp_path):
    compiler = ["cc", "-static", "-nostdlib", "-xc", "-", "-o", tmp_path / "static"]
    subprocess.run(compiler, input="void _start(void) {}", text=True, check=True)
    assert "statically" in python(*RUN, "--exec", tmp_path / "static", check=False).stderr


def test_a_spawned_worker_returns_the_scripts_own_class(tmp_path):
    (tmp_path / "job.py").write_text("""
import concurrent.futures, multiprocessing
class Own:
    pass
if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        print(type(workers.submit(Own).result()) is Own)
""")
    assert assert_same_as_python(tmp_path, "job.py").stdout == "True\n"


@pytest.mark.parametrize("budget", ["0", "4", "1MiB"])
def test_a_tiny_budget_refuses_only_the_scripts_own_arrays(tmp_path, budget):
    (tmp_path / "job.py").write_text("import numpy as np\nprint('started')\nnp.empty(1 << 20)")
    result = python(*RUN, "--budget", budget, "job.py", cwd=tmp_path, check=False)
    assert result.stdout == "started\n"
    assert "Unable to allocate 8.00 MiB" in result.stderr
    assert "budget" in result.stderr


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs(name)) for name in ("torch", "tensorflow")]
)
def test_a_budget_below_the_test_tensor_lets_a_framework_load(tmp_path, name):
    (tmp_path / "job.py").write_text(f"import {name}\nprint({name}.ones(3).numpy().sum())")
    result = python(*RUN, "--budget", "1MiB", "job.py", cwd=tmp_path)
    assert result.stdout == "3.0\n"
    assert "mxpool" not in result.stderr


@needs("matplotlib")
@pytest.mark.parametrize("budget", ["0", "4MiB"])
def test_the_plot_names_the_script_and_shows_what_spilled(tmp_path, budget):
    (tmp_path / "job.py").write_text(
        "import numpy as np\nnp.empty(1 << 17)\n[np.empty(1 << 20) for _ in range(3)]"
    )
    options = ("--budget", budget, "--spill-dir", ".", "--plot", "use.svg")
    python(*RUN, *options, "job.py", cwd=tmp_path)
    picture = (tmp_path / "use.svg").read_text()
    assert "job.py: cpu(0)" in picture
    assert "spilled, peak 24 MiB" in picture
