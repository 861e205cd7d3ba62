"""The pool under the real TensorFlow, and the reports of its users."""

import subprocess

import pytest

from frameworks import assert_same_as_stock, check, needs
from support import host_only

pytestmark = [host_only, needs("tensorflow")]

WORKLOADS = ("refilled_buffer", "keras", "function", "xla", "threads")
# The limit under which TensorFlow refused the last request of bfc_fragmented.csv.
REPORTED_LIMIT = 1_467_023_360


@pytest.mark.parametrize("name", WORKLOADS)
def test_results_are_those_of_a_stock_run(name):
    assert_same_as_stock("tensorflow", WORKLOADS, name)


def test_the_reported_sequence_runs_under_tensorflows_own_limit(traces):
    check(f"""
        import csv
        plugins.tensorflow.install({REPORTED_LIMIT})
        import tensorflow as tf
        live = {{}}
        for row in csv.DictReader(open({str(traces / "bfc_fragmented.csv")!r})):
            if row["action"] == "alloc":
                live[row["id"]] = tf.raw_ops.Empty(shape=[int(row["bytes"]) // 4], dtype="float32")
            else:
                del live[row["id"]]
        assert plugins.tensorflow.stats().in_use >= 4 * sum(each.shape[0] for each in live.values())
    """)


FRAGMENTED = """
    import tensorflow as tf
    make = lambda mebibytes: tf.raw_ops.Empty(shape=[mebibytes * MiB // 4], dtype="float32")
    live = [make(30) for _ in range(7)]
    del live[::2]
    print(type(error_of(lambda: make(130))).__name__)
"""


def test_holes_that_tensorflows_capped_allocator_refuses_are_granted():
    capped = {
        "TF_CPU_ALLOCATOR_USE_BFC": "true",
        "TF_CPU_BFC_MEM_LIMIT_IN_MB": "256",
        "TF_ENABLE_ONEDNN_OPTS": "0",
    }
    assert check(FRAGMENTED, **capped).stdout == "ResourceExhaustedError\n"
    pooled = "\n    plugins.tensorflow.install('256MiB')" + FRAGMENTED
    assert check(pooled, **capped | {"TF_ENABLE_ONEDNN_OPTS": "1"}).stdout == "NoneType\n"


def test_a_refusal_is_tensorflows_own_error_and_the_process_goes_on():
    check("""
        plugins.tensorflow.install("64MiB")
        import tensorflow as tf
        x = tf.ones((6000, 100))
        outer = lambda x: tf.reduce_sum(tf.sort(x @ tf.transpose(x)))
        ways = [outer, tf.function(outer), tf.function(outer, jit_compile=True)]
        for way in ways:
            assert way(x[:10]) == 10_000
            gc.collect()
            before = mx.storage.stats().in_use
            error = error_of(lambda: way(x).numpy())
            assert isinstance(error, tf.errors.ResourceExhaustedError), repr(error)
            assert "It does not fit in the budget" in str(error) and len(str(error)) < 4000, error
            del error
            gc.collect()
            assert mx.storage.stats().in_use < before + 65536
            assert way(x[:10]) == 10_000
    """)


def test_code_that_does_not_check_for_null_raises_too():
    check("""
        plugins.tensorflow.install("16MiB")
        import tensorflow as tf
        large, one = np.ones(10 * MiB, "float32"), tf.Variable(1.0)
        rows = tf.data.Dataset.range(100).map(lambda _: tf.ones(1 << 18))
        ways = [
            lambda: tf.constant(large),
            lambda: tf.constant([1.0] * (5 * MiB)),
            lambda: tf.abs(large),
            lambda: tf.function(lambda: tf.constant(large) + one)(),
            lambda: next(iter(rows.batch(50))),
        ]
        for number, way in enumerate(ways):
            error = error_of(way)
            assert isinstance(error, tf.errors.ResourceExhaustedError), (number, error)
            assert "It does not fit in the budget" in str(error)
        held = []
        for size in (1 << 18, 1 << 12, 1 << 6, 1):
            while not error_of(lambda: held.append(tf.ones(size) * 2)):
                pass
        for scalar in range(20):
            error_of(lambda: held.append(held[-1] + scalar / 7))
        del held
        assert one + 1 == 2
    """)


def test_a_job_of_twice_the_budget_finishes_in_files(tmp_path):
    kind = subprocess.check_output(["stat", "-fc%T", tmp_path], text=True).strip()
    check(f"""
        budget = 256 * MiB
        plugins.tensorflow.install(budget, {str(tmp_path)!r})
        import tensorflow as tf
        tf.reduce_max(tf.fill([100], 1.0) * 2)
        own, files, peaks = status("RssAnon"), status("RssFile"), []
        layers = []
        for number in range(32):
            layers.append(tf.fill([4 * MiB], float(number)) * 2)
            peaks.append((status("RssAnon") - own, status("RssFile") - files))
        assert [float(tf.reduce_max(each)) for each in layers] == list(range(0, 64, 2))
        assert [float(tf.reduce_min(each)) for each in layers] == list(range(0, 64, 2))
        assert plugins.tensorflow.stats().peak_spilled >= budget
        assert max(anonymous for anonymous, _ in peaks) < budget + 32 * MiB, peaks
        assert {kind == "tmpfs"} or max(map(sum, peaks)) < 1.5 * budget, peaks
    """)


def test_a_batch_on_tensorflows_own_thread_goes_to_a_file():
    check("""
        plugins.tensorflow.install("16MiB")
        import tensorflow as tf
        rows = tf.data.Dataset.from_tensors(tf.ones([1 << 18])).repeat(40)
        error = error_of(lambda: next(iter(rows.padded_batch(40))))
        assert error is None or isinstance(error, tf.errors.ResourceExhaustedError), error
        assert plugins.tensorflow.stats().peak_spilled == 40 * MiB
    """)


def test_a_version_that_frees_in_another_way_is_refused(tmp_path):
    (folder := tmp_path / "tensorflow" / "tools" / "pip_package").mkdir(parents=True)
    (folder / "setup.py").write_text("_VERSION = '2.30.0'")
    (tmp_path / "tensorflow" / "__init__.py").touch()
    (tmp_path / "tensorflow" / "libtensorflow_framework.so.2").write_bytes(
        b"\0_ZN3tsl4port4FreeEPv\0_ZN3tsl4port9SizedFreeEPvm\0"
    )
    check(f"""
        sys.path.insert(0, {str(tmp_path)!r})
        assert "2.30.0 frees by SizedFree" in str(error_of(plugins.tensorflow.install))
    """)


def test_a_late_call_says_what_to_do():
    check("""
        import tensorflow
        assert "mxpool run script.py" in str(error_of(plugins.tensorflow.install))
    """)
