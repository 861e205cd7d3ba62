"""The backend inside the real MXNet 1.9.1, in processes of its own."""

import json
import os
import pathlib
import re
import subprocess
import textwrap

import pytest

import mxpool as mx
from support import PACKAGE_FOLDER, ROOT, host_only, mxnet_python, run_python

pytestmark = host_only

PROGRAMS = ROOT / "tests" / "mxnet"
WORKLOADS = [
    "dense_operators",
    "sparse_operators",
    "module_fit",
    "gluon_sparse_grad",
    "onednn_convolution",
    "save_and_load",
    "data_loader_with_workers",
    "many_threads",
]
IMPORTS = """
import time, numpy as np, mxpool
from mxpool.plugins.mxnet import install, stats, unwrap, wrap
def eventually(holds):  # MXNet's engine may free after waitall has returned
    return any(holds() or time.sleep(0.01) for _ in range(3000))
def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""


def run(*command, check=True, **environment):
    environment |= {"PYTHONPATH": PACKAGE_FOLDER}
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert not check or result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def python():
    return mxnet_python(same_version=True)


@pytest.fixture(scope="module")
def check(python):
    """Runs code whose assertions are the test's."""
    return lambda code: run(python, "-c", IMPORTS + textwrap.dedent(code))


@pytest.fixture(scope="module")
def wheel(python):
    code = "import importlib.util; print(importlib.util.find_spec('mxnet').origin)"
    return pathlib.Path(run(python, "-c", code).stdout).parent


@pytest.fixture(scope="module")
def workloads(python, tmp_path_factory):
    script = [PROGRAMS / "workloads.py", *WORKLOADS]
    backend = [python, "-m", "mxpool", "run", "--summary"]
    spill = ["--budget", "64KiB", "--spill-dir", tmp_path_factory.mktemp("spill")]
    return run(python, *script), run(*backend, *script), run(*backend, *spill, *script)


@pytest.mark.parametrize("name", WORKLOADS)
def test_results_are_bit_identical_and_come_from_the_pool(workloads, name):
    stock, pooled, spilled = (json.loads(result.stdout)[name] for result in workloads)
    assert stock[0] == pooled[0] == spilled[0]
    assert pooled[1] > 0


def test_the_summary_at_exit(workloads):
    assert re.search(r"served \d{4,} requests of MXNet's\.\n", workloads[1].stderr)
    assert re.search(r"MiB spilled(.|\n)*64 KiB \(65536 bytes\)", workloads[2].stderr)


def test_run_leaves_a_script_its_arguments_folder_and_exit_code(python, tmp_path):
    (tmp_path / "sibling.py").write_text("")
    (tmp_path / "job.py").write_text("import sys, sibling; print(__name__, sys.argv[1:]); exit(3)")
    result = run(
        python, "-m", "mxpool", "run", tmp_path / "job.py", "--", "--budget", "x", check=False
    )
    assert (result.returncode, result.stdout) == (3, "__main__ ['--', '--budget', 'x']\n")


def test_run_counts_numpy_beside_mxnet(python, tmp_path):
    (tmp_path / "job.py").write_text("import numpy as np, mxnet\nnp.ones(1 << 24)")
    command = [python, "-m", "mxpool", "run", "--budget", "32MiB", tmp_path / "job.py"]
    assert "Unable to allocate" in run(*command, check=False).stderr


def test_statistics_reports_traces_and_empty_cache_cover_mxnets_arrays(check, tmp_path):
    check(f"""
        install("64MiB")
        import mxnet as mx
        with mxpool.storage.record("{tmp_path}/trace.csv"):
            arrays = [mx.nd.ones(2**20, ctx) for ctx in (mx.cpu(), mx.cpu_pinned())]
            mx.nd.waitall()
        assert mxpool.storage.stats().in_use == stats().in_use == 8 * 2**20
        assert "of MXNet's" in mxpool.storage.report()
        assert mxpool.storage.smallest_budget("{tmp_path}/trace.csv") == 8 * 2**20
        assert "of MXNet's" in error_of(lambda: mxpool.nd.empty(15 * 2**20))
        del arrays
        assert eventually(lambda: mxpool.storage.stats().in_use == 0)
        mx.cpu().empty_cache()
        assert mxpool.storage.stats().committed == 0
    """)


def test_refusal_and_recovery(check):
    check("""
        install("48MiB")
        import mxnet as mx
        for _ in range(3):
            error = error_of(lambda: mx.nd.ones(10**8).asnumpy())
            assert error.startswith("MXNetError") and "(400000000 bytes)" in error, error
            assert "budget" in error and "spill_dir" in error

        # The input fits, and the scratch that topk then regrows does not.
        small = mx.nd.array([3, 9, 1])
        for size in (2**22, 2**22 + 1):
            assert small.topk().asscalar() == 1
            assert "Out of memory" in error_of(lambda: mx.nd.ones(size).topk().asnumpy())
            bystanders = [mx.nd.full(16, 7) for _ in range(50)]
            assert small.topk(k=3).asnumpy().tolist() == [1, 0, 2]
            assert all((each.asnumpy() == 7).all() for each in bystanders)
        assert mx.nd.arange(10**5).topk().asscalar() == 10**5 - 1
        assert stats().num_stale_frees == 0
    """)


def test_the_stale_free_after_a_failed_sparse_growth_harms_nothing(check):
    check("""
        install("48MiB")
        import mxnet as mx
        grown = mx.nd.sparse.row_sparse_array((np.ones((1, 2**20), "f"), [0]), shape=(8, 2**20))
        dense = mx.nd.ones((8, 2**20))
        assert "Out of memory" in error_of(lambda: dense.copyto(grown).wait_to_read())
        heir = mx.nd.full(2**20, 5)
        heir.wait_to_read()
        del grown
        error_of(mx.nd.waitall)
        assert eventually(lambda: stats().num_stale_frees == 1)
        mx.nd.zeros(2**20).wait_to_read()
        assert (heir.asnumpy() == 5).all()
    """)


def test_spilling_finishes_the_job_and_is_counted_apart(check, tmp_path):
    check(f"""
        import os
        install("8MiB", "{tmp_path}")
        import mxnet as mx
        a = mx.nd.ones(2**24)
        assert (a + 1).max().asscalar() == 2
        assert eventually(lambda: (stats().spilled, stats().peak_spilled) == (2**26, 2**27))
        assert mxpool.storage.stats().peak_committed <= 2**23
        if os.fork() == 0:
            a[:] = 9
            os._exit(int((a + 1).max().asscalar() != 10))
        assert os.wait()[1] == 0 and a.max().asscalar() == 1
        assert os.listdir("{tmp_path}") == []

        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**28, 2**28))
        assert "cannot spill to" in error_of(lambda: mx.nd.ones(2**28).wait_to_read())
        assert mx.nd.ones(2**22).sum().asscalar() == 2**22
    """)


def test_install_says_what_is_wrong(check):
    check("""
        import sys
        assert "No such file" in error_of(lambda: install(spill_dir="/no/such/folder"))
        assert "'much' is not a size" in error_of(lambda: install("much"))
        assert "mxnet" not in sys.modules
        import mxnet
        assert "before the first `import mxnet`" in error_of(install)
    """)


def test_a_binding_that_does_not_take_is_reported(check):
    check("""
        import ctypes, os
        install()
        load = ctypes.CDLL
        ctypes.CDLL = lambda path, mode=0, **more: load(path, mode | os.RTLD_DEEPBIND, **more)
        assert "does not let its storage be replaced" in error_of(lambda: __import__("mxnet"))
    """)


def test_install_without_a_known_mxnet(tmp_path):
    code = "mx.plugins.mxnet.install()"
    assert "not installed" in run_python(code, check=False).stderr
    (tmp_path / "mxnet").mkdir()
    (tmp_path / "mxnet" / "__init__.py").write_text("")
    (tmp_path / "mxnet" / "libinfo.py").write_text('__version__ = "2.0.0b1"')
    code = f"import sys; sys.path.append('{tmp_path}'); {code}"
    assert "this is MXNet 2.0.0b1" in run_python(code, check=False).stderr


def test_wrap_and_unwrap(check):
    check("""
        import gc, mxnet as mx
        for dtype in ["float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool"]:
            values = (np.arange(12).reshape(4, 3) % 5).astype(dtype)
            back = unwrap(wrap(mx.nd.array(values, dtype=dtype)[1:])[1:])
            assert back.dtype == values.dtype and (back.asnumpy() == values[2:]).all(), dtype

        slow = mx.nd.ones((600, 600))
        for _ in range(10):
            slow = mx.nd.dot(slow, slow) / 600
        wrapped = wrap(slow + 1)
        gc.collect()
        mx.nd.zeros((600, 600)).wait_to_read()
        assert (wrapped.asnumpy() == 2).all()

        ours = mxpool.nd.zeros(4)
        theirs = unwrap(ours, copy=False)
        theirs[0] = 1
        wrap(theirs, copy=False)[1] = 2
        wrap(theirs)[2] = unwrap(ours)[3] = 9
        assert ours.asnumpy().tolist() == theirs.asnumpy().tolist() == [1, 2, 0, 0]
        del ours, theirs
        mx.nd.waitall()

        sparse = mx.nd.sparse.row_sparse_array((np.ones((2, 10**5), "f"), [1, 3]), shape=(5, 10**5))
        wrapped = wrap(sparse, copy=False)
        assert eventually(lambda: mxpool.storage.stats().in_use < 1024)
        wrapped.data[:] = 7
        for source in (sparse, mx.nd.sparse.zeros("row_sparse", (3, 2))):
            back = unwrap(wrap(source))
            assert back.stype == "row_sparse" and (back.asnumpy() == source.asnumpy()).all()
        assert sparse.asnumpy().max() == 1

        blocked = mx.nd.Convolution(
            mx.nd.random.uniform(shape=(2, 16, 8, 8)), mx.nd.random.uniform(shape=(16, 16, 3, 3)),
            kernel=(3, 3), num_filter=16, no_bias=True)
        assert (wrap(blocked).asnumpy() == blocked.asnumpy()).all()
        assert unwrap(mxpool.nd.zeros((0, 3))).shape == (0, 3)
        assert "csr" in error_of(lambda: wrap(mx.nd.eye(2).tostype("csr")))
        huge = mxpool.nd.zeros((2**20, 2**20), stype="row_sparse")
        assert "slice" in error_of(lambda: unwrap(huge))
    """)


def test_a_convolution_cannot_scramble_a_weight_that_crossed(check):
    check("""
        import mxnet as mx
        for size in (64, 512):
            values = np.random.rand(size, size, 3, 3).astype("f")
            theirs, ours = mx.nd.array(values), mxpool.nd.array(values)
            for weight, seen in [(theirs, wrap(theirs)), (unwrap(ours), ours)]:
                mx.nd.Convolution(mx.nd.ones((1, size, 16, 16)), weight, None, (3, 3),
                                  num_filter=size, no_bias=True)
                mx.nd.waitall()
                assert (seen.asnumpy() == values).all()
    """)


def test_mxnet_may_grow_a_row_sparse_array_that_was_wrapped(check):
    check("""
        import mxnet as mx
        theirs = mx.nd.sparse.row_sparse_array((np.ones((1, 2**18)), [2]), (4, 2**18), dtype="f8")
        ours, wanted = wrap(theirs), theirs.asnumpy()
        mx.nd.full((4, 2**18), 7, dtype="f8").copyto(theirs).wait_to_read()
        mx.nd.full(2**18, 9, dtype="f8").wait_to_read()
        assert (ours.asnumpy() == wanted).all()
    """)


def test_fork_while_mxnet_lets_go_of_an_unwrapped_array(check):
    check("""
        import faulthandler, os, mxnet as mx
        faulthandler.dump_traceback_later(60, exit=True)
        for make in (lambda shape: wrap(mx.nd.ones(shape)), mxpool.nd.ones):
            held = unwrap(make((900, 900)))
            product = mx.nd.dot(mx.nd.dot(held, held), held)
            del held
            if os.fork() == 0:
                os._exit(0)
            assert os.wait()[1] == 0 and product[0, 0].asscalar() > 0
    """)


def test_the_example(python):
    assert "(1000, 2997129)" in run(python, ROOT / "examples" / "mxnet_embedding.py").stdout


def test_the_library_exports_only_the_two_functions():
    symbols = run("nm", "-DC", "--defined-only", mx.plugins.mxnet.library_path()).stdout
    assert sorted(re.findall(r" \w (.*)", symbols)) == [
        "mxnet::Storage::Get()",
        "mxnet::Storage::_GetSharedRef()",
    ]


def compile_program(wheel, name, output, *options):
    includes = [
        "-isystem",
        wheel / "include",
        f"-I{ROOT}",
        f"-I{ROOT}/include",
        "-DMSHADOW_STAND_ALONE=1",
    ]
    includes += ["-DMSHADOW_USE_F16C=0", "-DMSHADOW_USE_SSE=0"]
    run("g++", "-std=c++17", *includes, PROGRAMS / name, "-o", output, *options)


def test_the_layouts_agree_with_the_wheels_headers(wheel, tmp_path):
    compile_program(wheel, "layout_check.cc", tmp_path / "check")
    assert run(tmp_path / "check", check=False).returncode == 0


@pytest.mark.parametrize("way", ["linked", "preloaded"])
def test_a_program_on_the_c_api(wheel, tmp_path, way):
    backend = pathlib.Path(mx.plugins.mxnet.library_path())
    ahead = (
        ["-Wl,--no-as-needed", backend, f"-Wl,-rpath,{backend.parent}"] if way == "linked" else []
    )
    program = tmp_path / "program"
    compile_program(
        wheel, "c_api_program.cc", program, *ahead, wheel / "libmxnet.so", f"-Wl,-rpath,{wheel}"
    )
    settings = {"MXPOOL_CPU_BUDGET": "256MiB", "MXPOOL_SUMMARY": "1"}
    settings |= {"LD_PRELOAD": str(backend)} if way == "preloaded" else {}
    refused = run(program, **settings)
    assert refused.stdout.startswith("201\n")
    assert "(400000000 bytes)" in refused.stdout
    assert "served 201 requests" in refused.stderr
    assert run(program, **settings, MXPOOL_SPILL_DIR=str(tmp_path)).stdout == "201\ngranted\n"
