"""Blocks in files: where they go, how much of them is resident, and what a fork makes of them."""

import subprocess

import pytest

from frameworks import check
from support import host_only

pytestmark = host_only


@pytest.fixture
def spilling(tmp_path):
    def run(budget, code):
        check(f"\n        plugins.numpy.install({budget!r}, '.')" + code, cwd=tmp_path)

    return run


@pytest.fixture
def _real_disk(tmp_path):
    if subprocess.check_output(["stat", "-fc%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the temporary folder is memory")


def test_space_is_reused(spilling):
    spilling("1MiB", """
        addresses = {np.ones(MiB // 2).ctypes.data for _ in range(30)}
        assert len(addresses) == 1
        assert (plugins.numpy.stats().spilled, plugins.numpy.stats().peak_spilled) == (0, 4 * MiB)
    """)  # fmt: skip


@pytest.mark.usefixtures("_real_disk")
def test_a_large_array_is_written_once_and_does_not_stay_resident(spilling):
    spilling("64MiB", """
        written = lambda: int(open("/proc/self/io").read().split("write_bytes:")[1].split()[0])
        resident, before = status("VmRSS"), written()
        large = np.empty((512, MiB), "uint8")
        for number, row in enumerate(large):
            row[:] = number % 256
            time.sleep(0.001)
        assert status("VmHWM") - resident < 256 * MiB
        assert large.max(1).tolist() == list(range(256)) * 2
        assert written() - before < 1.2 * large.nbytes
    """)  # fmt: skip


@pytest.mark.usefixtures("_real_disk")
def test_what_is_hot_stays_resident_though_it_came_last(spilling):
    spilling("128MiB", """
        import resource
        faults = lambda: resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        cold, hot = [np.ones(MiB) for _ in range(32)], np.ones(9 * MiB)
        for _ in range(3):
            hot += 1
            time.sleep(0.05)
        before = faults()
        for _ in range(20):
            hot.sum()
        assert faults() - before < 20
    """)  # fmt: skip


def test_temporaries_come_to_lie_in_memory(spilling):
    spilling("64MiB", """
        weights = np.ones(30 * MiB, "uint8")
        places = [(weights[: 12 * MiB] + 1, plugins.numpy.stats().spilled)[1] for _ in range(3)]
        assert places == [12 * MiB, 0, 0]
    """)  # fmt: skip


def test_each_side_of_a_fork_keeps_its_own_values(spilling):
    spilling("1MiB", """
        kept, freed = np.full(4 * MiB, 1.0), np.full(MiB, 2.0)
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.read(reader, 1)
            before = status("RssAnon")
            kept += freed.mean()
            if not (grandchild := os.fork()):
                os._exit(int(kept.mean()))
            has_grown = status("RssAnon") - before > 8 * MiB
            os._exit(100 * has_grown + os.waitstatus_to_exitcode(os.waitpid(grandchild, 0)[1]))
        kept[:] = 10
        del freed
        later = np.full(MiB, 20.0)
        os.write(writer, b".")
        assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), kept.mean()) == (3, 10)
    """)  # fmt: skip


def test_a_scripts_files_are_safe_after_it_closes_every_descriptor(spilling):
    spilling("1MiB", """
        spilled, kept = np.empty(MiB), np.ones(MiB)
        os.closerange(3, 100)
        files = [open(f"own-{number}", "w+b", 0) for number in range(10)]
        for file in files:
            file.write(b"x" * MiB)
        del spilled
        assert np.zeros(3 * MiB).max() == 0
        assert os.waitpid(os.fork() or os._exit(int(kept.min() != 1)), 0)[1] == 0
        assert all(os.pread(file.fileno(), 2 * MiB, 0) == b"x" * MiB for file in files)
    """)  # fmt: skip
