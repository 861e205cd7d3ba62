"""Forks, exits, stacks, descriptors and the machine's memory, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

from support import host_only

pytestmark = host_only


def run(program, *arguments, **options):
    header = "import os, signal, sys, threading, time, numpy as np, mxpool as mx\n"
    command = [sys.executable, "-W", "ignore", "-c", header + textwrap.dedent(program), *arguments]
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(command, text=True, timeout=120, check=True, **options).stdout


@pytest.mark.parametrize("write", ["a[:] = 1", "a += 1", "a[::2] = a[1::2]"])
def test_a_child_can_use_an_array_that_a_thread_was_writing(write):
    program = f"""
        a, stop = mx.nd.zeros((1000, 1000)).copy(), []
        def write(a):
            while not stop:
                {write}
        thread = threading.Thread(target=write, args=[a])
        thread.start()
        for _ in range(10):
            time.sleep(0.005)
            if not (child := os.fork()):
                signal.alarm(10)
                a[0] = 7
                os._exit(int(a[0, 5].asscalar()))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        stop.append(True)
    """
    assert run(program).split() == ["7"] * 10


def test_a_child_can_write_to_an_index_that_a_thread_was_writing():
    program = """
        rows, stop = np.ones((20_000, 32), "float32"), []
        index = mx.search.Index(rows)
        def write():
            while not stop:
                index.update(np.arange(len(rows)), rows)
                time.sleep(0.0001)
        thread = threading.Thread(target=write)
        thread.start()
        for _ in range(5):
            time.sleep(0.005)
            if not (child := os.fork()):
                signal.alarm(10)
                index.update([7], 2 * rows[:1])
                os._exit(int(index.topk(rows[0], 1)[1][0, 0]))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        stop.append(True)
    """
    assert run(program).split() == ["7"] * 5


def test_daemon_threads_may_drop_borrowed_memory_at_exit():
    program = """
        values = np.ones((100, 100), "float32")
        def work():
            while True:
                result = mx.nd.dot(mx.nd.ones((300, 100)), mx.nd.from_numpy(values))
                result[0] = 1
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert [run(program) for _ in range(4)] == ["done\n"] * 4


DEEP = """
    def read():
        x = mx.nd.dot(mx.nd.ones((1, 1)).broadcast_to((10**6, 8)), mx.nd.ones((8, 10**6)))
        try:
            for _ in range(250 // {depth}):
                x = {step}
            print(x[0, :2].asnumpy()[0])
        except mx.MXNetError as error:
            print(error)
    threading.stack_size(int(sys.argv[1]) << 10)
    threading.Thread(target=read).start()
"""


@pytest.mark.parametrize(
    ("step", "depth", "value"),
    [("x + 1", 1, 258), ("x.T + 1", 2, 133), ("mx.nd.concat(x[:, 1:], x[:, :1], dim=1)", 5, 8)],
)
def test_the_stated_stack_is_enough_for_the_deepest_result(step, depth, value):
    assert float(run(DEEP.format(step=step, depth=depth), "1024")) == value


def test_a_stack_that_is_too_small_is_an_error():
    assert "stack of 128 KiB is too small" in run(DEEP.format(step="x + 1", depth=1), "128")


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"])
def test_writing_to_standard_output_appends_to_its_file(tmp_path, name):
    (tmp_path / "link").symlink_to("/dev/stdout")
    (tmp_path / "log").write_bytes(b"kept\n")
    with open(tmp_path / "log", "ab") as log:
        run("mx.nd.ones(2).to_npy(sys.argv[1])", name, stdout=log, cwd=tmp_path)
    assert (tmp_path / "log").read_bytes().startswith(b"kept\n\x93NUMPY")


def test_other_resident_memory_does_not_hide_untouched_arrays():
    program = """
        mx.storage.set_budget(mx.cpu(), "1000TiB")
        other = np.ones(1 << 30, "uint8")
        free = lambda: mx._core.memory_info(mx.cpu()._key)[0]
        before = free()
        untouched = mx.nd.empty(1 << 30, dtype="uint8")
        print(before - free())
    """
    assert int(run(program)) > 1 << 29


def test_a_graph_of_too_many_values_is_refused_before_it_is_parsed():
    program = """
        import resource
        text = '{"nodes":[' + "[]," * 6_000_000 + "[]]}"
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            mx.sym.load_json(text)
        except mx.MXNetError as error:
            print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10, error)
    """
    mebibytes, message = run(program).split(" ", 1)
    assert "more values than the limit" in message
    assert int(mebibytes) < 100


def test_a_search_takes_little_more_stack_than_a_product():
    script = """
def search():
    for depth in (64, 4096):
        table = mx.nd.array(np.random.default_rng(0).standard_normal((1100, depth)))
        scores = mx.nd.dot(table[:20], table, transpose_b=True)
        found = mx.nd.topk(scores), mx.nd.topk(scores.softmax())
        print([each.asnumpy().ravel().tolist() == list(range(20)) for each in found])
mx.storage.set_num_threads(1)
threading.stack_size(384 << 10)
threading.Thread(target=search).start()
"""
    assert run(script).split("\n")[:2] == ["[True, True]"] * 2
