"""The picture of a trace. Only this module needs matplotlib."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import _core


@dataclasses.dataclass(frozen=True)
class Panel:
    title: str
    time_label: str
    time: Sequence[float]
    in_use: Sequence[int]
    committed: Sequence[int]
    budget: Sequence[int]
    spilled: Sequence[int] = ()
    unpooled: Sequence[int] = ()


def _draw_panel(axes: Axes, panel: Panel) -> None:
    peak = max(panel.committed, default=0)
    budget = max(panel.budget, default=0)
    others = [("spilled", panel.spilled, "#d98e04"), ("other", panel.unpooled, "#5a8f4e")]
    others = [each for each in others if any(each[1])]
    most = max([peak, *(max(values) for _, values, _ in others)])
    # A default budget can be a thousand times the use, which would flatten the curves.
    top = max(budget if budget <= 4 * most else 0, most, 1)
    power = sum(top >= 2 * 1024**each for each in (1, 2, 3))
    unit, scale = ("bytes", "KiB", "MiB", "GiB")[power], 1024**power
    time, size = np.asarray(panel.time), _core.format_size
    in_use, committed, limit = (
        np.asarray(values, float) / scale
        for values in (panel.in_use, panel.committed, panel.budget)
    )
    used_label = f"in use, peak {size(max(panel.in_use, default=0))}"
    budget_label = f"budget, {size(budget)}" + (" (off the scale)" if budget > top else "")
    axes.fill_between(time, in_use, step="post", color="#8fb8de", label=used_label)
    axes.step(time, committed, where="post", color="#14407a", label=f"committed, peak {size(peak)}")
    axes.step(time, limit, "--", where="post", color="#c8442c", label=budget_label)
    for name, values, color in others:
        label = f"{name}, peak {size(max(values))}"
        axes.step(time, np.asarray(values, float) / scale, where="post", color=color, label=label)
    axes.set_title(panel.title.replace("$", r"\$"), loc="left", fontsize="medium")
    axes.set(xlabel=panel.time_label, ylabel=unit, ylim=(0, 1.25 * top / scale))
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", ncol=3, frameon=False)


def draw(panels: Sequence[Panel], path: str) -> None:
    figure = Figure(figsize=(9, 3.4 * len(panels)), dpi=110, layout="constrained")
    for number, panel in enumerate(panels):
        _draw_panel(figure.add_subplot(len(panels), 1, number + 1), panel)
    figure.savefig(path)
