"""The pool under the real NumPy, and what all adapters share."""

import csv
import re

import pytest

import mxpool as mx
from frameworks import RUN, assert_same_as_stock, check, job, needs, python
from support import host_only

pytestmark = host_only

WORKLOADS = ("pandas", "scipy", "resize", "zeros_after_reuse", "threads", "fork")


@needs("pandas")
@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("name", WORKLOADS)
def test_results_are_those_of_a_stock_run(name, spills, tmp_path_factory):
    options = ("--budget", "1MiB", "--spill-dir", tmp_path_factory.getbasetemp()) if spills else ()
    assert_same_as_stock("numpy", WORKLOADS, name, *options)


def test_importing_mxpool_imports_no_other_framework():
    check("assert not {'torch', 'tensorflow', 'cupy', 'mxnet'} & set(sys.modules)")


def test_arrays_from_before_the_switch_are_resized_and_freed():
    check("""
        old = [np.arange(size) for size in (3, 100, 1 << 20)]
        plugins.numpy.install()
        before = plugins.numpy.stats().in_use
        for each in old:
            each.resize(2 * each.size, refcheck=False)
        assert [each[2] for each in old] == [2, 2, 2]
        del old, each
        assert plugins.numpy.stats().in_use == before
        assert mx.storage.stats().num_bad_frees == 0
    """)


def test_every_thread_is_served_and_its_cache_refuses_nothing():
    check("""
        import concurrent.futures
        thread = concurrent.futures.ThreadPoolExecutor(1)
        thread.submit(np.ones, 1).result()
        plugins.numpy.install("8MiB")
        held = thread.submit(lambda: [np.empty(65520, "uint8") for _ in range(100)]).result()
        assert plugins.numpy.stats().in_use == 100 * 65536
        thread.submit(held.clear).result()
        assert plugins.numpy.stats().in_use == 0
        mx.nd.empty(8 * MiB, dtype="uint8")
    """)


def test_a_refusal_is_a_memory_error_with_the_explanation():
    check("""
        plugins.numpy.install("16MiB")
        kept = np.arange(MiB)
        before = mx.storage.stats().in_use
        error = error_of(lambda: np.ones(2 * MiB))
        assert isinstance(error, MemoryError)
        assert "Unable to allocate" in str(error)
        assert "8 MiB      an array or scratch of NumPy's" in str(error)
        assert "--spill-dir" in str(error)
        assert isinstance(error_of(lambda: kept.resize(3 * MiB, refcheck=False)), MemoryError)
        assert "8 MiB      an array or scratch of NumPy's" in mx.storage.report()
        assert kept[-1] == MiB - 1 and mx.storage.stats().in_use == before
    """)


def test_only_what_could_be_a_large_product_is_told_how_to_stay_lazy():
    check("""
        plugins.numpy.install("16MiB")
        def is_advised(shape, dtype):
            text = str(error_of(lambda: np.empty(shape, dtype)))
            assert "What helps:" in text
            return "from_numpy" in text.splitlines()[-1]
        kept = np.empty(15 * MiB, "uint8")
        assert all(is_advised((2, 8, MiB), each) for each in ("float16", "float32", "float64"))
        assert not any(is_advised((8, MiB), each) for each in ("int32", "bool", "complex64"))
        assert not is_advised(8 * MiB, "float32")
        assert is_advised((513, 1024), "float32") and not is_advised((512, 1024), "float32")
    """)


def test_the_advice_for_a_product_works_with_room_for_one_copy_of_its_operand(tmp_path):
    code = """
        rng = np.random.default_rng(0)
        x, q = (rng.integers(-3, 4, (n, 64), "int8").astype("float32") for n in (100_000, 128))
        assert isinstance(error_of(x.copy), MemoryError)
        *_, advice, end = str(error_of(lambda: q @ x.T)).split("`")
        assert end == "."
        s = eval(advice)
        found = [np.argsort(-s)[:, :10], np.argsort(s)[:, -10:], np.argsort(s)[:, ::-1][:, :10]]
        found += [np.sort(s)[:, :5], np.argpartition(-s, 10)[:, :10]]
        assert mx._core.arithmetic_done() < s.size  # a plain product has 64 steps for a score
        for row in (0, 77, 127):
            s = x @ q[row]
            rising, falling = (np.argsort(each, kind="stable") for each in (s, -s))
            expected = falling[:10], rising[-10:], rising[::-1][:10], s[rising[:5]], falling[:10]
            assert [each[row].asnumpy().tolist() for each in found] == [*map(list, expected)]
    """
    job(tmp_path, code, "--budget", "40MiB")


def test_growing_by_a_row_is_not_a_copy_each_time():
    check("""
        plugins.numpy.install()
        rows = np.zeros((1000, 100))
        before = plugins.numpy.stats().num_allocs
        for count in range(1001, 2000):
            rows.resize((count, 100), refcheck=False)
        assert plugins.numpy.stats().num_allocs - before < 10
    """)


def test_forks_among_allocating_threads_can_allocate():
    check("""
        import signal, threading, warnings
        warnings.simplefilter("ignore")
        plugins.numpy.install("64MiB")
        def churn():
            while True:
                np.sort(np.ones(5000)), np.ones(100_000), mx.storage.stats()
        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int(np.ones(5000).sum() + np.ones(MiB).sum() != 5000 + MiB))
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_arrays_are_aligned_as_mallocs_are():
    check("""
        plugins.numpy.install()
        makers = (np.empty, np.zeros, lambda size: np.fromiter(iter(range(size)), "i4"))
        assert {make(size).ctypes.data % 64 for make in makers for size in (1, 999, MiB)} == {16}
        table = np.zeros((1000, 1024), "float32")
        assert plugins.numpy.stats().in_use == table.nbytes
    """)


def test_memory_that_was_left_locked_is_reused():
    check("""
        import ctypes
        plugins.numpy.install("8MiB")
        locked = np.ones(6 * MiB, "uint8")
        assert ctypes.CDLL(None).mlock(ctypes.c_void_p(locked.ctypes.data), 32768) == 0
        del locked
        small = [np.ones(MiB // 2, "uint8") for _ in range(15)]
    """)


JOB = """
import sys, numpy as np, mxpool as mx
ours, theirs = mx.nd.empty(3 << 20, dtype="uint8"), np.empty(5 << 20, "uint8")
del ours, theirs
later = np.empty(6 << 20, "uint8")
print(__name__, sys.argv[1:])
"""


def test_run_takes_a_module_and_sums_up_its_peak(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "job.py").write_text(JOB)
    result = python(*RUN, "--summary", "-m", "package.job", "-m", "--summary", cwd=tmp_path)
    assert result.stdout == "__main__ ['-m', '--summary']\n"
    assert re.search(
        r"At the peak of 8 MiB on cpu\(0\):\n +NumPy +5 MiB; its own peak was 6 MiB\n"
        r" +mxpool +3 MiB"
        r".*\nLargest arrays at the peak:\n +5 MiB .*NumPy's, made at .*job.py:3, in process \d+ .*"
        r"\n +3 MiB +the \(3145728,\) uint8",
        result.stderr,
    )


def test_run_draws_the_timeline_and_traces_name_the_framework(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "job.py").write_text(JOB + "sys.exit(3)")
    result = python(
        *RUN, "--plot", "use.png", "job.py", cwd=tmp_path, check=False, MXPOOL_TRACE="trace.csv"
    )
    assert result.returncode == 3
    assert (tmp_path / "use.png").read_bytes().startswith(b"\x89PNG")
    with open(tmp_path / "trace.csv") as file:
        owners = {int(row["bytes"]) >> 20: row["framework"] for row in csv.DictReader(file)}
    assert (owners[3], owners[5]) == ("mxpool", "NumPy")
    assert mx.storage.smallest_budget(tmp_path / "trace.csv") >= 8 << 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--frameworks", "jax", "job.py"], "'jax' is none of numpy, torch"),
        (["-m", "absent.job"], "there is no module 'absent.job'"),
        (["--plot", "absent/use.png", "job.py"], "cannot write 'absent/use.png'"),
        (["--plot", "use.foo", "job.py"], "cannot draw 'use.foo'"),
        (["--plot", ".", "job.py"], "it is a folder"),
        (["absent.py"], "there is no script 'absent.py'"),
        (["."], "there is no __main__.py in '.'"),
        (["--spill-dir", "absent", "job.py"], "cannot spill to"),
        (["--exec", "absent"], "there is no program 'absent'"),
        (["--budget", "", "job.py"], "--budget is empty"),
        (["--budget", "plenty", "job.py"], "plenty"),
    ],
)
def test_run_refuses_bad_options_before_the_script_starts(tmp_path, options, message):
    (tmp_path / "job.py").write_text("print('started')")
    result = python(*RUN, *options, cwd=tmp_path, check=False)
    assert (result.returncode > 0, result.stdout) == (True, "")
    assert message in result.stderr
