"""The picture that `mxpool run --plot` draws."""

import os
import time

from .. import _core
from .._checks import import_extra
from .._errors import FileError, InvalidValueError

_SERIES = ("in_use", "committed", "budget", "spilled", "unpooled")


class Timeline:
    def __init__(self, picture: str, title: str) -> None:
        """Refuses now what could not be written after the job."""
        self._path, self._title = os.path.abspath(picture), title
        import_extra("matplotlib", "plot")
        from matplotlib.backend_bases import FigureCanvasBase

        if not os.access(os.path.dirname(self._path), os.W_OK):
            raise FileError(f"cannot write '{picture}': its folder is missing or read-only")
        if os.path.exists(picture) and (os.path.isdir(picture) or not os.access(picture, os.W_OK)):
            raise FileError(f"cannot write '{picture}': it is a folder or read-only")
        formats = FigureCanvasBase.get_supported_filetypes()
        if (os.path.splitext(picture)[1][1:].lower() or "png") not in formats:
            raise InvalidValueError(
                f"cannot draw '{picture}': its ending is none of {', '.join(sorted(formats))}"
            )
        self._start = self._latest = time.monotonic()
        self._rows: dict[str, list[tuple[float, tuple[int, ...]]]] = {}

    def add(self, samples: list[_core.Sample]) -> None:
        """Each holds the most since the last, so no peak is missed."""
        for sample in samples:
            rows = self._rows.setdefault(sample.device, [])
            values = tuple(getattr(sample, name) for name in _SERIES)
            if not rows or rows[-1][1] != values:
                rows.append((self._latest - self._start, values))
        self._latest = time.monotonic()

    def draw(self) -> None:
        from .. import _plot

        panels = []
        for device, rows in self._rows.items():
            seconds, values = zip(*rows, (self._latest - self._start, rows[-1][1]), strict=True)
            series = dict(zip(_SERIES, zip(*values, strict=True), strict=True))
            panels.append(_plot.Panel(f"{self._title}: {device}", "seconds", seconds, **series))
        _plot.draw(panels, self._path)
