import csv
import subprocess
import sys

import pytest

import mxpool as mx
from support import PAGE, TESTS, MiB, host_only, run_python

# Holes of 4 and 4 MiB serve 8 MiB, so 12 MiB is enough.
CLEAN = """action,id,bytes
alloc,0,4194304
alloc,1,4194304
alloc,2,4194304
free,0,4194304
free,2,4194304
alloc,3,8388608
"""


def rows_of(path, ctx):
    with open(path) as file:
        return [row for row in csv.DictReader(file) if row["context"] == repr(ctx)]


def test_a_recorded_trace_replays_in_the_budget_that_it_needed(ctx, tmp_path):
    path = tmp_path / "trace.csv"
    earlier = mx.nd.empty(MiB)
    with mx.storage.record(path):
        mx.nd.empty(2 * MiB)
        del earlier
    mx.nd.empty(5)
    events = [(row["action"], int(row["bytes"]) // MiB) for row in rows_of(path, ctx)]
    assert events == [("alloc", 4), ("alloc", 8), ("free", 8), ("free", 4)]
    assert path.read_text().startswith("action,id,bytes,")
    assert mx.storage.smallest_budget(path, ctx) == 12 * MiB


def test_recording_from_the_environment_survives_a_fork(ctx, tmp_path):
    code = """
        import os, sys
        a = mx.nd.empty(1000, ctx)
        if os.fork() == 0:
            mx.nd.empty(7)
            sys.exit()
        os.wait()
        del a
    """
    run_python(code, MXPOOL_TRACE=str(tmp_path / "trace-%p.csv"))
    (path,) = tmp_path.iterdir()
    assert [row["bytes"] for row in rows_of(path, ctx)] == ["4096", "4096"]
    assert mx.storage.smallest_budget(path) == PAGE


def test_a_trace_that_cannot_be_written_says_so():
    with pytest.raises(OSError, match="No space"), mx.storage.record("/dev/full"):
        mx.nd.ones(3)


@host_only
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").rstrip().encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").upper().encode(),
        ("Run 7, Tuesday\n\n" + CLEAN.replace(",", " , ").replace("\n", ",,\n,,\n")).encode(),
        CLEAN.replace("8388608", "8388608.0").encode(),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()).encode(),
    ],
    ids=range(8),
)
def test_traces_as_people_save_them(tmp_path, saved):
    (tmp_path / "trace.csv").write_bytes(saved)
    assert mx.storage.smallest_budget(tmp_path / "trace.csv") == 12 * MiB


@host_only
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alloc,0,5\n", "no header"),
        (CLEAN + "free,0,1\n", "line 8: block '0' is freed, but is not live"),
        (CLEAN + "alloc,1,1\n", "line 8: block '1' is allocated while"),
        (CLEAN + "grow,1,1\n", "line 8: the action is 'grow'"),
        (CLEAN + "alloc,9,-1\n", "line 8: bytes is '-1'"),
        (CLEAN + "alloc,9,4.000\n", "line 8: bytes is '4.000', whose mark"),
        (CLEAN + "alloc,9,4,096\n", "line 8: the row has 4 fields"),
        (CLEAN + f"alloc,9,{2**60}\n", "more than 8 TiB"),
        (CLEAN + 'alloc,9,"4,194,304"\n', "line 8: bytes is '4,194,304'"),
        ("action,id,bytes,context\nalloc,0,1,gpu(0)\nalloc,1,1,gpu0\n", "line 3: .*'gpu0'"),
        ("action,id,bytes,context\nalloc,0,1,gpu(0)\nalloc,1,1,\n", "line 3: the context"),
    ],
    ids=range(11),
)
def test_a_bad_trace_names_the_cause(tmp_path, text, message):
    (tmp_path / "trace.csv").write_text(text)
    with pytest.raises(mx.MXNetError, match=message):
        mx.storage.smallest_budget(tmp_path / "trace.csv")


@host_only
def test_the_command(tmp_path):
    (tmp_path / "trace.csv").write_text(CLEAN)
    command = [sys.executable, "-m", "mxpool", "trace"]
    done = subprocess.run([*command, tmp_path / "trace.csv"], capture_output=True, text=True)
    assert "smallest budget  12582912 bytes" in done.stdout
    failed = subprocess.run([*command, tmp_path / "none.csv"], capture_output=True, text=True)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)


@host_only
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_plots_of_recorded_and_replayed_traces(tmp_path):
    pytest.importorskip("matplotlib")
    with mx.storage.record(tmp_path / "trace.csv"):
        mx.nd.empty(3 * MiB)
    for budget, text in [(None, "in use, peak 12 MiB"), ("8MiB", "refused at event 1")]:
        mx.storage.plot(tmp_path / "trace.csv", tmp_path / "plot.svg", budget=budget)
        assert text in (tmp_path / "plot.svg").read_text()


def test_the_trace_that_defeated_tensorflow_runs_under_its_limit(ctx, traces):
    mx.storage.set_budget(ctx, 1_467_023_360)
    live = {}
    with open(traces / "bfc_fragmented.csv") as file:
        for row in csv.DictReader(file):
            if row["action"] == "alloc":
                live[row["id"]] = mx.nd.empty(int(row["bytes"]), dtype="uint8")
            else:
                del live[row["id"]]
    assert mx.storage.stats(ctx).in_use > 1_400_000_000
    live.clear()
    ctx.empty_cache()


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_that_was_released_opens(version):
    sample = TESTS / f"trace_format_{version}.csv"
    assert mx.storage.smallest_budget(sample, page_size=4096) == 8192 + 4096
