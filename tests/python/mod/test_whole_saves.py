"""A save that fails leaves the earlier checkpoint whole, and MXNet loads whatever is saved."""

import shutil
import subprocess

import numpy as np
import pytest

import mxpool as mx
from support import DTYPES, TESTS, array, assert_same, host_only, run_mxnet, run_python

SAVING = """
    import contextlib, ctypes, itertools, os, pathlib, shutil, sys
    sys.path.insert(0, os.environ["TESTS"])
    from mod.test_whole_steps import Run, interrupting, refusing
    os.chdir(os.environ["FOLDER"])

    @contextlib.contextmanager
    def failing_call(number):
        left = ctypes.c_long.in_dll(ctypes.CDLL(None), "calls_until_failure")
        left.value = number
        try:
            yield
            if left.value < 0:
                raise OSError  # the save went round the failure, and must be whole all the same
        finally:
            left.value = -1

    def files():
        return {path.name: path.read_bytes() for path in pathlib.Path().iterdir()}

    def restore(contents):
        for name in files():
            os.unlink(name)
        for name in contents:
            pathlib.Path(name).write_bytes(contents[name])

    def save(run):
        run.module.save_checkpoint("m", 1, save_optimizer_states=True)

    run = Run(stype="row_sparse", dtype="float16")
    run.step()
    save(run)
    new = files()
    assert len(new) == 3
    for old in ({name: b"old" for name in new}, {}):
        for failing, least in ((failing_call, 20), (refusing, 1), (interrupting, 50)):
            kept = 0
            for place in itertools.count():
                restore(old)
                try:
                    with failing(place):
                        save(run)
                    break
                except (OSError, MemoryError, KeyboardInterrupt) as error:
                    is_reported = isinstance(error, mx.MXNetError)
                assert files() == old or (not is_reported and files() == new), (failing, place)
                kept += files() == old
            assert files() == new and kept >= least, (failing, kept)
"""


@host_only
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_every_write_allocation_and_line_of_a_save_may_fail(tmp_path):
    shim, folder = tmp_path / "failing_writes.so", tmp_path / "checkpoint"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, TESTS / "failing_writes.c"], check=True)
    folder.mkdir()
    run_python(SAVING, LD_PRELOAD=str(shim), TESTS=str(TESTS), FOLDER=str(folder))


@host_only
def test_mxnet_loads_every_kind_of_array(tmp_path):
    arrays = {dtype: array(np.arange(6).reshape(2, 3).astype(dtype)) for dtype in DTYPES}
    arrays |= {"scalar": array(np.float32(7)), "deep": mx.nd.ones((1,) * 7)}
    for shape in ((0, 3), (3, 0), (2, 3)):
        for stype in ("default", "row_sparse", "csr"):
            arrays[f"{stype} {shape}"] = mx.nd.zeros(shape, stype=stype)
    arrays |= {stype: arrays["float32"].tostype(stype) for stype in ("row_sparse", "csr")}
    arrays["no values"] = mx.nd.zeros((0,))
    mx.nd.save(tmp_path / "a", arrays)
    run_mxnet(f"""
        loaded = mx.nd.load("{tmp_path}/a")
        np.savez("{tmp_path}/b", **{{
            name: each.asnumpy() if all(each.shape) else np.empty(each.shape, each.dtype)
            for name, each in loaded.items()
        }})
    """)
    theirs, ours = np.load(tmp_path / "b.npz"), mx.nd.load(tmp_path / "a")
    for name, each in arrays.items():
        assert_same(theirs[name], np.atleast_1d(each.asnumpy()))
        assert_same(ours[name], each)


def test_the_sample_with_scalars_opens():
    loaded = mx.nd.load(TESTS / "scalars_format_1.params")
    assert_same(loaded["step"], np.int64(7))
    assert_same(loaded["rate"], np.float32([0.5]))
