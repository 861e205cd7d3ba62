import pickle
import re

import numpy as np
import pytest

import mxpool as mx
from support import WIDTH, MiB, assert_same, host_only, huge_lookup, run_python


def test_statistics(ctx):
    ctx.empty_cache()
    mx.storage.reset_peak(ctx)
    before = mx.storage.stats(ctx)
    a = mx.nd.empty(4 * MiB + 1, dtype="uint8")
    during = mx.storage.stats(ctx)
    del a
    after = mx.storage.stats(ctx)
    assert during.in_use - before.in_use == 4 * MiB + 256
    assert (during.num_allocs, after.num_frees) == (before.num_allocs + 1, before.num_frees + 1)
    assert (after.in_use, after.peak_in_use) == (before.in_use, during.in_use)
    assert after.cached == after.committed - before.committed > 4 * MiB
    ctx.empty_cache()
    assert mx.storage.stats(ctx).committed == before.committed


@pytest.mark.parametrize(
    ("size", "expected"),
    [("256MiB", 256 * MiB), ("1.5 GB", 1_500_000_000), (10**8, 10**8), (1e8, 10**8)],
)
def test_budget_spellings(ctx, size, expected):
    mx.storage.set_budget(ctx, size)
    assert mx.storage.stats(ctx).budget == expected


def test_budgets_from_the_environment(ctx):
    variable = f"MXPOOL_{ctx.device_type.upper()}_BUDGET"
    code = "print(mx.storage.report(ctx))"
    assert f"(67108864 bytes), from {variable}" in run_python(code, **{variable: "64MiB"})
    failed = run_python(code, check=False, **{variable: "much"})
    assert f"{variable}: 'much' is not a size" in failed.stderr


def test_a_refusal_explains_itself_and_takes_nothing(ctx):
    mx.storage.set_budget(ctx, "256MiB")
    out = huge_lookup()
    before = mx.storage.stats(ctx)
    for _ in range(100):
        try:
            out.materialize()
        except mx.OutOfMemoryError as refusal:
            error = pickle.loads(pickle.dumps(refusal))
            assert_same(out[1][:10].as_in_context(mx.cpu()), np.arange(1, 11, dtype="float32"))
    after = mx.storage.stats(ctx)
    assert (after.in_use, after.num_refusals) == (before.in_use, before.num_refusals + 100)

    assert isinstance(error, MemoryError)
    assert (error.requested, error.budget, error.in_use) == (4000 * WIDTH, 256 * MiB, before.in_use)
    assert len(str(error).splitlines()) <= 25
    for part in (
        "(11988516000 bytes) for the (1000, 2997129) float32 result of Embedding",
        "256 MiB (268435456 bytes), from set_budget",
        "22.87 MiB  the (2, 2997129) float32 array from row_sparse_array",
        "is cached",
        "free of",
        "iter_chunks",
    ):
        assert part in str(error)


def test_the_budget_that_the_error_offers_is_the_least_that_works(ctx):
    mx.storage.set_budget(ctx, "16MiB")
    kept = [mx.nd.empty(size, dtype="uint8") for size in (100, 3 * MiB + 5)]
    with pytest.raises(mx.OutOfMemoryError) as caught:
        mx.nd.empty(20 * MiB + 7, dtype="uint8")
    offered = int(re.search(r"\((\d+) bytes\) would suffice", str(caught.value))[1])
    assert "iter_chunks" not in str(caught.value)
    del caught
    mx.storage.set_budget(ctx, offered)
    kept.append(mx.nd.empty(20 * MiB + 7, dtype="uint8"))
    assert mx.storage.stats(ctx).committed == offered


def test_the_report_stays_short_with_many_arrays(ctx):
    kept = [mx.nd.empty(size) for size in range(1000, 101_000, 1000)]
    lines = mx.storage.report(ctx).splitlines()
    assert len(lines) < 15
    assert f"the {kept[-1].shape} float32 array" in lines[lines.index("Largest live arrays:") + 1]


def test_what_the_machine_cannot_hold_is_refused_and_not_killed():
    petabyte = mx.nd.zeros((2**24, 2**24), stype="row_sparse")
    with pytest.raises(mx.OutOfMemoryError, match=r"result of asnumpy(.|\n)*iter_chunks"):
        petabyte.asnumpy()


@host_only
def test_untouched_arrays_count_against_the_machine():
    output = run_python("""
        total = mx._core.memory_info(ctx._key)[1]
        mx.storage.set_budget(ctx, 10 * total)
        kept = []
        try:
            while len(kept) < 20:
                kept.append(mx.nd.empty(total // 10, dtype="uint8"))
        except mx.OutOfMemoryError as error:
            print(len(kept) <= 10, "machine" in str(error).splitlines()[1])
    """)
    assert output == "True True\n"


@host_only
def test_the_budget_holds_by_the_operating_systems_count():
    output = run_python("""
        import random, re
        def resident():
            return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
        mx.nd.ones(10**6)
        ctx.empty_cache()
        mx.storage.set_budget(ctx, "64MiB")
        start, peak, kept = resident(), 0, []
        random.seed(0)
        for _ in range(600):
            try:
                kept.append(mx.nd.ones(int(2 ** random.uniform(10, 22.5))))
            except mx.OutOfMemoryError:
                random.shuffle(kept)
                del kept[: len(kept) // 2 + 1]
            peak = max(peak, resident() - start)
        kept.clear()
        ctx.empty_cache()
        print(peak, resident() - start)
    """)
    peak, left = map(int, output.split())
    assert 56 * MiB < peak < 66 * MiB
    assert left < 2 * MiB


@host_only
def test_the_default_budget_is_a_share_of_what_is_available():
    budget, free = run_python("""
        print(mx.storage.stats(ctx).budget, mx._core.memory_info(ctx._key)[0])
    """).split()
    assert int(budget) == pytest.approx(0.8 * int(free), rel=0.05)


@pytest.mark.skipif(mx.context.num_gpus() > 0, reason="there is a GPU")
def test_without_a_gpu_the_error_says_why():
    with pytest.raises(mx.MXNetError, match="gpu.0. cannot be used: .*driver"):
        mx.nd.zeros(1, mx.gpu(0))
