"""The picture that `mxpool run --plot` draws."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence

from .. import _core, _traces
from .._checks import import_extra
from .._errors import FileError, InvalidValueError, MXNetError
from .._trace_file import PoolTrace
from ..context import cpu
from ..storage import stats

_HOST = "cpu(0)"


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

    def record(self) -> Callable[[], None]:
        """Starts recording. The result stops, and draws."""
        descriptor, trace = tempfile.mkstemp(prefix="mxpool-run-", suffix=".csv")
        os.close(descriptor)
        recording = _core.Recording(trace)
        _core.start_spill_history()

        def finish() -> None:
            _core.stop_serving_numpy()  # the drawing is outside the budget
            try:
                recording.finish()
                spilled = _core.take_spill_history()
                self._draw(_traces.read(trace), spilled)
            except (MXNetError, OSError, ValueError) as error:
                print(f"mxpool: {error}", file=sys.stderr)
            finally:
                os.remove(trace)

        return finish

    def _draw(self, pools: list[PoolTrace], spilled: Sequence[tuple[float, int]]) -> None:
        from .. import _plot

        has_spilled = any(size for _, size in spilled)
        if (has_spilled or not pools) and all(pool.context != _HOST for pool in pools):
            pools = [_idle_host(), *pools]
        end = spilled[-1][0]
        panels = [
            _plot.Panel(
                f"{self._title}: {pool.context}",
                "seconds",
                # A pool's last state holds to the end of the job.
                [*pool.seconds, max(end, pool.seconds[-1])],
                pool.in_use + pool.in_use[-1:],
                pool.committed + pool.committed[-1:],
                pool.budget + pool.budget[-1:],
                spilled if pool.context == _HOST else (),
            )
            for pool in pools
        ]
        _plot.draw(panels, self._path)


def _idle_host() -> PoolTrace:
    """For a job whose every request spilled, or that made none."""
    pool = PoolTrace(_HOST)
    pool.seconds.append(0)
    pool.in_use.append(0)
    pool.committed.append(0)
    pool.budget.append(stats(cpu()).budget)
    return pool
