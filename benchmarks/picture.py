"""The README's example, stock and under `mxpool run`, and the picture of its memory over time."""

import os
import pathlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator

import mxpool as mx
from measure import Row, left_out

ROOT = pathlib.Path(__file__).parents[1]
SCRIPT = "examples/wide_pytorch.py"
PICTURE = ROOT / "build" / "memory.png"
GiB = 1 << 30
STOCK_NEEDS = 17 * GiB


def _resident(process: int) -> int:
    """The anonymous and shared memory of a process and its descendants."""
    folder = pathlib.Path(f"/proc/{process}")
    try:
        status = (folder / "status").read_text()
        children = (folder / f"task/{process}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    own = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) << 10
    return own + sum(_resident(int(child)) for child in children)


def _watch(*words: str) -> tuple[list[float], list[float], str]:
    """Seconds, the GiB at each, and what the program printed."""
    seconds, sizes, start = [], [], time.perf_counter()
    with subprocess.Popen([sys.executable, *words], cwd=ROOT, stdout=subprocess.PIPE) as job:
        while job.poll() is None:
            seconds.append(time.perf_counter() - start)
            sizes.append(_resident(job.pid) / GiB)
            time.sleep(0.05)
        printed = job.communicate()[0].decode()
    if job.returncode != 0:
        raise subprocess.CalledProcessError(job.returncode, job.args)
    return seconds, sizes, printed


def run(ctx: mx.Context) -> Iterator[Row]:
    from matplotlib.figure import Figure

    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < STOCK_NEEDS:
        left_out("the README's example", "the stock run needs 17 GiB")
        return
    ctx.empty_cache()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)  # into the page cache
    stock = _watch(SCRIPT)
    ours = _watch("-m", "mxpool", "run", "--budget", "1GiB", SCRIPT)
    if stock[2] != ours[2]:
        raise RuntimeError(f"the results differ:\n{stock[2]}\n{ours[2]}")

    figure = Figure(figsize=(7, 2.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, (seconds, sizes, _), colour in [
        ("python", stock, "#8c8c8c"),
        ("mxpool run --budget 1GiB", ours, "#1f6fb2"),
    ]:
        note = f"peak {max(sizes):.2g} GiB"
        axes.fill_between(seconds, sizes, color=colour, alpha=0.25, linewidth=0)
        axes.plot(seconds, sizes, color=colour, label=f"{name}: {seconds[-1]:.0f} s, {note}")
        yield Row(SCRIPT, name, seconds[-1], "s", note)
    axes.set(xlabel="seconds", ylabel="resident GiB", ylim=(0, 1.3 * max(stock[1])))
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", frameon=False)
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE)
