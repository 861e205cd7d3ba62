"""One budget for all of a job's processes, whatever takes the memory."""

import ctypes.util
import re
import signal
import sys

import pytest

from frameworks import RUN, job, python
from support import emulator_only, host_only

FITS = """
def fits(mebibytes):
    return error_of(lambda: kept.append(np.ones(mebibytes * MiB, "uint8"))) is None
kept = []
"""
CHILD = "[sys.executable, '-c', 'print(end=str(len(bytearray(30 << 20)) >> 20))']"


def budgeted(folder, code, budget="64MiB", *options, **more):
    lines = "\n".join(line.removeprefix(" " * 8) for line in code.splitlines())
    return job(folder, FITS + lines, "--budget", budget, *options, **more)


@host_only
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_share_the_budget_and_an_idle_one_gives_its_cache_back(tmp_path, method):
    budgeted(tmp_path, f"""
        import multiprocessing
        def clear():
            kept.clear()
        if __name__ == "__main__":
            one, other = (multiprocessing.get_context({method!r}).Pool(1) for _ in range(2))
            assert one.apply(fits, [40]) and not other.apply(fits, [40]) and not fits(40)
            assert other.apply(fits, [20])
            one.apply(clear)
            assert fits(40)
            one.terminate(), other.terminate()
    """)  # fmt: skip


@host_only
@pytest.mark.parametrize(
    "start",
    [
        f"subprocess.call({CHILD})",
        f"subprocess.call({CHILD}, env={{'PYTHONPATH': '/', 'LD_PRELOAD': 'libm.so.6'}})",
        f"subprocess.call(['env', '-i', *{CHILD}])",
        f"os.system(shlex.join({CHILD}))",
        f"os.waitpid(os.posix_spawn(sys.executable, {CHILD}, {{}}), 0)[1]",
    ],
    ids=["subprocess", "own variables", "env", "shell", "posix_spawn"],
)
def test_a_child_is_bounded_however_it_starts(tmp_path, start):
    result = budgeted(tmp_path, f"""
        import shlex, subprocess
        assert fits(40) and {start} != 0
        kept.clear()
        assert {start} == 0
    """)  # fmt: skip
    assert result.stdout == "30"


@host_only
def test_a_forked_child_is_charged_only_for_what_becomes_its_own(tmp_path):
    budgeted(tmp_path, """
        assert fits(40)
        def in_a_child(work):
            if not (child := os.fork()):
                os._exit(int(work()))
            return os.waitpid(child, 0)[1] != 0
        assert in_a_child(lambda: fits(16) and kept[0].min() == 1)
        assert not in_a_child(lambda: kept.clear() or fits(40))
        assert not in_a_child(lambda: kept[0].fill(2) or fits(16))
        assert fits(16)
    """)  # fmt: skip


@host_only
def test_workers_that_are_killed_at_any_moment_leave_the_ledger_exact(tmp_path):
    budgeted(tmp_path, """
        import random
        random.seed(0)
        def churn():
            while True:
                fits(random.randrange(1, 30)) and random.random() < 0.7 or kept.clear()
                np.ones(random.randrange(30_000))
        workers = []
        for _ in range(60):
            random.random()
            workers.append(os.fork() or churn())
            time.sleep(random.random() / 50)
            if len(workers) == 3:  # they stay zombies
                os.kill(workers.pop(random.randrange(3)), 9)
        for worker in workers:
            os.kill(worker, 9)
            os.waitpid(worker, 0)
        time.sleep(0.1)
        assert fits(63) and not fits(2)
    """, "64MiB", "--summary")  # fmt: skip


@host_only
def test_a_stopped_worker_does_not_hold_up_a_refusal(tmp_path):
    budgeted(tmp_path, """
        import signal
        if not (child := os.fork()):
            fits(40), signal.raise_signal(signal.SIGSTOP), os._exit(0)
        os.waitpid(child, os.WUNTRACED)
        assert not any(fits(40) for _ in range(100))
        os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
        assert fits(40)
    """)  # fmt: skip


MAPPED = """
        import mmap
        with open("weights", "w+b") as file:
            file.write(b"abc"), file.truncate(96 * MiB)
            weights = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), "uint8")
"""
HOARDS = {
    "unpickled arrays": "pickle.loads(pickle.dumps(np.ones(MiB)))",
    "bytes": "b'x' * (8 * MiB)",
    "small blocks": "[b'x' * 20_000 for _ in range(400)]",
    "strings of arrays": "np.full(80, 'x' * 100_000, object) + 'y'",
    "anonymous shared memory": "filled(mmap.mmap(-1, 8 * MiB))",
    "named shared memory": "named(shared_memory.SharedMemory(create=True, size=8 * MiB))",
}


@host_only
@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("kind", HOARDS)
def test_memory_that_is_no_tensor_counts(tmp_path, kind, spills):
    budgeted(tmp_path, f"""
        import atexit, mmap, pickle
        from multiprocessing import shared_memory
        def filled(memory):
            np.frombuffer(memory, "uint8")[:] = 7
            return memory
        def named(memory):
            atexit.register(memory.unlink)
            filled(memory.buf)
            assert (again := shared_memory.SharedMemory(memory.name)).buf[-1] == 7
            return memory
        held = lambda: status("RssAnon") + status("RssShmem")
        before, peak, error = held(), 0, None
        while len(kept) < 40 and not (error := error_of(lambda: kept.append({HOARDS[kind]}))):
            peak = max(peak, held() - before)
        count = len(kept)
        kept.clear()
        assert peak < 1.1 * 128 * MiB, peak
        assert count == 40 if {spills} else count >= 12 and isinstance(error, MemoryError | OSError)
    """, "128MiB", *["--spill-dir", "."] * spills)  # fmt: skip


@host_only
def test_shared_memory_counts_before_it_is_touched_and_until_it_is_unmapped(tmp_path):
    budgeted(tmp_path, """
        import mmap
        while len(kept) < 16 and not error_of(lambda: kept.append(mmap.mmap(-1, 16 * MiB))):
            time.sleep(0.1)  # for the count in the background
        assert len(kept) in (7, 8), len(kept)
        kept.clear()
        assert fits(120)
    """, "128MiB")  # fmt: skip


@host_only
def test_pythons_own_objects_spill(tmp_path):
    budgeted(tmp_path, """
        gc.disable()
        before, chain = status("RssAnon"), None
        for number in range(1_500_000):
            chain = [number, str(number), chain]
        assert status("RssAnon") - before < 1.1 * 96 * MiB
        if not (child := os.fork()):
            chain[0] = -1
            os._exit(int(chain[2][1]) != 1_499_998)
        assert os.waitpid(child, 0)[1] == 0 and chain[0] == 1_499_999
    """, "96MiB", "--spill-dir", ".")  # fmt: skip


@host_only
def test_a_mapped_file_counts_once_it_is_written(tmp_path):
    budgeted(tmp_path, MAPPED + """
        assert weights.max() == ord("c") and fits(48)
        kept.clear()
        weights += 1
        assert "written pages of mapped files" in str(error_of(lambda: np.ones(MiB)))
        del weights
        assert fits(48)
    """)  # fmt: skip


@host_only
def test_a_mapped_file_that_is_written_can_spill(tmp_path):
    budgeted(tmp_path, "\n        before = status('RssAnon')" + MAPPED + """
        weights += 1
        assert status("RssAnon") - before < 16 * MiB
        assert weights[:4].tolist() == [*b"bcd", 1] and open("weights", "rb").read(3) == b"abc"
        del weights
        assert mx._core.client_stats("malloc")["spilled"] == 0
    """, "64MiB", "--spill-dir", ".")  # fmt: skip


@host_only
@pytest.mark.parametrize(
    "statement",
    ["import package.library", "from package import library", "import_module('package.library')"],
)
def test_importing_a_library_is_free_and_the_scripts_own_modules_are_not(tmp_path, statement):
    (library := tmp_path / "installed" / "package").mkdir(parents=True)
    library.with_name("package-1.dist-info").mkdir()
    for path in (library / "library.py", tmp_path / "own.py"):
        path.write_text(
            "large, small = b'x' * (40 << 20), [b'x' * (900 + n % 2) for n in range(40_000)]"
        )
    budgeted(tmp_path, f"""
        from importlib import import_module
        sys.path.append(os.path.abspath("installed"))
        {statement}
        assert fits(60)
        kept.clear()
        import own
        assert not fits(8)
    """, "72MiB")  # fmt: skip


@host_only
def test_the_whole_family_of_malloc(tmp_path):
    budgeted(tmp_path, """
        from ctypes import CDLL, byref, c_size_t, c_void_p, get_errno, memset, set_errno, string_at
        c = CDLL(None, use_errno=True)
        class Pointer(c_void_p):
            pass
        for name in ("malloc", "calloc", "realloc", "reallocarray", "memalign", "aligned_alloc"):
            getattr(c, name).restype = c.valloc.restype = c.pvalloc.restype = Pointer
        def aligned(size):
            set_errno(error := c.posix_memalign(byref(pointer := c_void_p()), 2 * MiB, size))
            return None if error else pointer
        ways = [
            (c.malloc, 16), (lambda size: c.calloc(size // 4, 4), 16), (aligned, 2 * MiB),
            (lambda size: c.realloc(c.malloc(9), size), 16), (c.valloc, 4096), (c.pvalloc, 4096),
            (lambda size: c.reallocarray(None, 1, size), 16),
            (lambda size: c.memalign(64, size), 64), (lambda size: c.aligned_alloc(512, size), 512),
        ]
        for allocate, alignment in ways:
            assert not allocate(70 * MiB) and get_errno() == 12
            block = allocate(20 * MiB)
            assert block.value % alignment == 0 and c.malloc_usable_size(block) >= 20 * MiB
            assert allocate is not ways[1][0] or string_at(block.value + 19 * MiB, 4) == bytes(4)
            memset(block, 7, 20 * MiB)
            assert not c.realloc(block, 70 * MiB)
            for size in (21 * MiB, 56 * MiB, MiB, 100):  # it grows in place, or 56 would not fit
                block = c.realloc(block, size)
                assert string_at(block.value + min(size, 20 * MiB) - 1, 1) == bytes([7])
            set_errno(5), c.free(block), c.free(c.malloc(MiB))
            assert get_errno() == 5
        assert not c.calloc(c_size_t(1 << 40), c_size_t(1 << 40)) and not c.malloc(c_size_t(-1))
    """)  # fmt: skip


@host_only
@pytest.mark.parametrize("name", ["jemalloc", "mimalloc"])
def test_another_preloaded_allocator_keeps_the_small_requests(tmp_path, name):
    if (library := ctypes.util.find_library(name)) is None:
        pytest.skip(f"{name} is not installed")
    budgeted(
        tmp_path, "assert error_of(lambda: b'x' * (70 * MiB)) and fits(40)", LD_PRELOAD=library
    )


@host_only
def test_an_error_names_each_large_blocks_process_and_line(tmp_path):
    result = job(tmp_path, """
        import subprocess
        table = np.ones(20 * MiB, "uint8")
        text = b"x" * (10 * MiB)
        ours = mx.nd.empty(MiB)
        if len(sys.argv) == 1:
            sys.exit(subprocess.call([sys.executable, "job.py", "worker"]))
        np.ones(5 * MiB, "uint8")
    """, "--budget", "72MiB", check=False)  # fmt: skip
    for size, what, line in [(20, "NumPy's", 3), (10, "malloc", 4)]:
        pattern = rf"{size} MiB .*{what}, made at \S*job.py:{line}, in process \d+ \((.*)\)"
        assert len(set(re.findall(pattern, result.stderr))) == 2, result.stderr
    assert re.search(r"4 MiB +the \(1048576,\) float32 .* made at \S*job.py:5", result.stderr)
    assert re.search(r"for an array or scratch of NumPy's, made at \S*job.py:8", result.stderr)
    assert result.stderr.count("Out of memory") == 1


@host_only
@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("error_of(lambda: bytes(99 * MiB))", 0, ""),
        ("error_of(lambda: np.ones(99 * MiB)), sys.exit(3)", 3, ""),
        ("bytes(99 * MiB)", 1, "just before it failed"),
        ("error_of(lambda: bytes(99 * MiB)), os._exit(2)", 2, "before the job failed"),
        ("os.system(f'{sys.executable} -c \"bytes(99 << 20)\" | cat')", 0, "just before it failed"),
        ("ABORT", -signal.SIGABRT, "just before it failed"),
        ("import faulthandler\nfaulthandler.enable()\nABORT", -signal.SIGABRT, "it failed"),
        ("ctypes.memset(ctypes.CDLL(None).malloc(99 * MiB), 0, 1)", -signal.SIGSEGV, "it failed"),
        ("os.waitpid(os.fork() or ABORT, 0)", 0, "just before it failed"),
    ],
)
def test_a_job_that_ends_on_a_refusal_says_why(tmp_path, code, status, said):
    code = code.replace("ABORT", "ctypes.CDLL('libstdc++.so.6')._Znwm(99 * MiB)")
    result = budgeted(tmp_path, "import ctypes\n" + code, check=False)
    assert result.returncode == status
    assert result.stderr.count("It does not fit in the budget") == bool(said), result.stderr
    assert said in result.stderr if said else result.stderr == ""


@host_only
def test_the_summary_and_the_plot_cover_every_process(tmp_path):
    pytest.importorskip("matplotlib")
    result = budgeted(tmp_path, """
        import subprocess
        fits(10)
        if not os.fork():
            fits(20), subprocess.call([sys.executable, "-c", "bytearray(30 << 20)"]), os._exit(0)
        os.wait()
    """, "99MiB", "--summary", "--plot", "use.svg")  # fmt: skip
    assert "The job had 3 processes" in result.stderr
    assert "At the peak of 60 MiB on cpu(0)" in result.stderr
    assert len(set(re.findall(r"\n +[123]0 MiB .* in process (\d+)", result.stderr))) == 3
    assert "in use, peak 60 MiB" in (tmp_path / "use.svg").read_text()


@host_only
def test_the_command_inside_a_job_cannot_leave_its_budget(tmp_path):
    (tmp_path / "inner.py").write_text("import sys\nbytearray(int(sys.argv[1]) << 20)")
    budgeted(tmp_path, f"""
        import subprocess
        inner = lambda *words: subprocess.call([sys.executable, *{RUN}, "--budget", *words])
        assert inner("16MiB", "inner.py", "12") == 0 and inner("16MiB", "inner.py", "20") == 1
        assert inner("1GiB", "inner.py", "70") == 1
    """)  # fmt: skip


@host_only
@pytest.mark.parametrize("limit", ["-v", "-d"])
def test_a_limit_on_addresses_is_left_to_the_script(tmp_path, limit):
    (tmp_path / "job.py").write_text(
        "import mmap, numpy as np\nsmall = np.ones(10), np.ones(1 << 20)\n"
        "for size in range(500, 1500, 200):\n    np.empty(size << 20, 'uint8')\n"
        "mmap.mmap(-1, 1500 << 20, mmap.MAP_PRIVATE)"
    )
    shell = ["--exec", "bash", "-c", f'ulimit {limit} 3500000; exec "$@"', "-", sys.executable]
    python(*RUN, "--budget", "2GiB", *shell, "job.py", cwd=tmp_path, OPENBLAS_NUM_THREADS="1")


@emulator_only
def test_processes_share_a_gpus_budget(tmp_path):
    budgeted(tmp_path, """
        import multiprocessing
        def hold(mebibytes):
            kept.clear()
            error = error_of(lambda: kept.append(mx.nd.empty(mebibytes * MiB, mx.gpu(0), "uint8")))
            return error and str(error)
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as worker:
                assert worker.apply(hold, [40]) is None
                assert f"in process {worker.apply(os.getpid)}" in hold(40)
                assert worker.apply(hold, [2]) is None and hold(40) is None
            assert hold(64) is None
    """)  # fmt: skip
