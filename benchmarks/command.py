"""`mxpool predict` from start to end, on a checkpoint of 2,997,129 items of 64 floats."""

import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

import mxpool as mx
from measure import Row, Work, race
from scoring import ITEMS, Model

USERS, TABLE_ROWS = 10_000, 100_000
# The child reports its own peak: what the parent is told would include the parent's memory.
WITH_PEAK = """
import sys, mxpool._cli
status = mxpool._cli.main()
print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
sys.exit(status)
"""


def save(folder: pathlib.Path, model: Model) -> mx.nd.NDArray:
    users = mx.nd.array(np.random.default_rng(2).standard_normal((TABLE_ROWS, 64)) / 8)
    ids = mx.sym.Embedding(mx.sym.var("user"), input_dim=TABLE_ROWS, output_dim=64, name="users")
    symbol = mx.sym.FullyConnected(ids, num_hidden=ITEMS, name="items")
    params = {"users_weight": users, "items_weight": model.table, "items_bias": model.bias}
    mx.model.save_checkpoint(folder / "model", 0, symbol, params, {})
    for rows in (USERS // 10, USERS):
        np.savetxt(folder / f"{rows}.csv", np.arange(rows), "%d", header="user", comments="")
    return users


def run(ctx: mx.Context) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, model, peaks = pathlib.Path(name), Model(ctx, ITEMS, 64), {}
        users = save(folder, model)

        def predict(rows: int, *options: str) -> Work:
            command = [
                sys.executable,
                "-c",
                WITH_PEAK,
                "predict",
                "model",
                "--input",
                f"{rows}.csv",
            ]
            command += ["--output", "top.csv", "--budget", "256MiB", "--device", "cpu", *options]

            def work() -> None:
                peaks[rows] = int(subprocess.check_output(command, cwd=folder)) / 1024

            return work

        entrants: dict[str, Work] = {
            "kernel": lambda: mx.nd.topk(model.scores(users[:USERS]), k=10, ret_typ="both"),
            "many": predict(USERS),
            "few": predict(USERS // 10),
        }
        times = race(entrants, ctx, rounds=2)
        work, ratio = f"predict, {USERS} users", times["many"] / times["kernel"]
        yield Row(
            work,
            "mxpool",
            times["many"],
            "s",
            f"{ratio:.2f}x the bare kernel",
            "1.1x",
            ratio <= 1.1,
        )
        growth = times["many"] / times["few"]
        yield Row(work, "beside a tenth of the users", growth, "x", "", "10x", growth <= 10)
        for rows, peak in sorted(peaks.items()):
            yield Row(f"predict, {rows} users", "peak, with the mapped table", peak, "MiB")

        options = ("--threads", "1", "--batch-size", "500")
        on = {f"{count}": predict(USERS, "--workers", str(count), *options) for count in (1, 2)}
        times = race(on, ctx, rounds=1, warm_up=False)
        gain = times["1"] / times["2"]
        yield Row(
            work,
            "two one-thread Dask workers",
            times["2"],
            "s",
            f"{gain:.2f}x one",
            "1.7x",
            gain >= 1.7,
        )
