"""Runs the benchmarks beside their peers, and prints a table."""

import argparse
import dataclasses
import functools
import json
import pathlib
import sys
import traceback
from collections.abc import Callable, Iterator

import torch

import command
import everyday
import frameworks
import gpu_scoring
import jobs
import lookups
import losses
import main_job
import models
import mxnet_backend
import mxpool as mx
import native
import neighbours
import operators
import pairs
import picture
import reading
import scoring
import search
import traces
import training
import transfers
import wide
from measure import Row, left_out

Suite = Callable[[mx.Context], Iterator[Row]]


def suites(program: str) -> dict[str, tuple[Suite | None, Suite | None]]:
    """What each runs on the CPU and on a GPU. A run that is cut off loses the last ones."""

    def with_program(run: Callable[..., Iterator[Row]]) -> Suite:
        return functools.partial(run, program=program)

    return {
        "picture": (picture.run, None),
        "main-job": (main_job.run, main_job.run),
        "scoring": (with_program(scoring.run), gpu_scoring.run),
        "training": (with_program(training.run),) * 2,
        "losses": (losses.run, losses.run_on_gpu),
        "search": (with_program(search.run), None),
        "neighbours": (neighbours.run, None),
        "operators": (operators.run, operators.run),
        "lookups": (lookups.run, lookups.run),
        "transfers": (None, transfers.run),
        "frameworks": (frameworks.run, frameworks.run_on_gpu),
        "jobs": (jobs.run, None),
        "wide": (wide.run, None),
        "pairs": (pairs.run, pairs.run),
        "kernels": (with_program(native.kernels),) * 2,
        "allocators": (with_program(native.allocators),) * 2,
        "everyday": (everyday.run, everyday.run),
        "models": (models.run, None),
        "command": (command.run, None),
        "reading": (reading.run, None),
        "traces": (traces.run, None),
        "mxnet": (mxnet_backend.run, None),
        "search-grid": (neighbours.run_grid, None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites(''))}")
    parser.add_argument("--gpu", action="store_true", help="measure gpu(0) and not the CPU")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="also write JSON")
    parser.add_argument("--native", required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    table = suites(arguments.native)
    if unknown := set(arguments.suites) - set(table):
        parser.error(f"there is no suite {unknown.pop()}: choose of {', '.join(table)}")

    ctx = mx.gpu(0) if arguments.gpu else mx.cpu()
    torch.set_num_threads(mx.storage.num_threads())
    setting = (
        f"{mx._core.device_name(ctx._key)}, {mx.storage.num_threads()} threads, "
        f"mxpool {mx.__version__}, PyTorch {torch.__version__}"
    )
    print(setting)
    runs = {
        name: table[name][arguments.gpu] for name in table if name in (arguments.suites or table)
    }
    if absent := [name for name, suite in runs.items() if suite is None]:
        left_out(", ".join(absent), f"not measured on {ctx}")
    waiting = {name: suite for name, suite in runs.items() if suite is not None}
    rows, failed = [], []
    for name, suite in list(waiting.items()):
        print(f"\n{name}")
        budget = mx.storage.stats(ctx).budget
        try:
            for row in suite(ctx):
                print(" ", row, flush=True)
                rows.append({"suite": name, **dataclasses.asdict(row)})
                if arguments.json:  # at once, so that a run that is cut off keeps its figures
                    arguments.json.write_text(
                        json.dumps({"setting": setting, "rows": rows}, indent=1)
                    )
        except KeyboardInterrupt:
            left_out("the rest of " + ", then ".join(waiting), "stopped before the end")
            break
        except Exception as error:
            traceback.print_exc()
            left_out(f"the rest of {name}", f"it failed with {type(error).__name__}")
            failed.append(name)
        del waiting[name]
        mx.storage.set_budget(ctx, budget)
        ctx.empty_cache()
        torch.cuda.empty_cache()
    verdicts = [row["met"] for row in rows if row["target"]]
    print(f"\n{len(rows)} figures; {sum(verdicts)} of {len(verdicts)} targets met")
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")
    if waiting:
        sys.exit(130)


if __name__ == "__main__":
    main()
