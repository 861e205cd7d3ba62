"""Times one model with one library, in a process of its own. With no rows, it saves the model.

Usage: model_timing.py LIBRARY MODEL FOLDER ROWS BATCH_SIZE
"""

import importlib
import json
import pathlib
import statistics
import sys
import time
from typing import Any

import numpy as np

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "tests" / "python"))
models = importlib.import_module("recommenders")


def ready_batches(mx: Any, inputs: dict[str, Any], rows: int, batch_size: int) -> Any:
    """Made before the clock starts, since MXNet's NDArrayIter turns each csr batch dense."""
    arrays = {name: mx.nd.array(inputs[name]) for name in sorted(inputs)}
    batches = [
        mx.io.DataBatch([each[first : first + batch_size] for each in arrays.values()], pad=0)
        for first in range(0, rows, batch_size)
    ]
    members = {
        "provide_data": [(name, (batch_size, *each.shape[1:])) for name, each in arrays.items()],
        "__iter__": lambda _: iter(batches),
    }
    return type("ReadyBatches", (mx.io.DataIter,), members)(batch_size)


def peak_mib() -> float:
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def main(library: str, name: str, folder: str, rows: int, batch_size: int) -> dict[str, float]:
    mx, prefix = importlib.import_module(library), f"{folder}/model"
    model = models.MODELS[name](mx, models.LARGE)
    if rows == 0:
        models.save(mx, model, prefix)
        return {}
    batches = ready_batches(mx, models.inputs(mx, model, rows), rows, batch_size)
    module = models.load(mx, model, prefix, batches)

    def score() -> float:
        """Every value reaches NumPy. mxpool hands a wide output over in pieces."""
        output = module.predict(batches)
        blocks = (
            output.iter_chunks() if library == "mxpool" else [((slice(0, 0),), output.asnumpy())]
        )
        return sum(
            float(np.abs(block[:, 0]).sum()) for index, block in blocks if index[-1].start == 0
        )

    times = []
    for _ in range(6):
        start = time.perf_counter()
        checksum = score()
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times[1:]), "peak": peak_mib(), "checksum": checksum}


if __name__ == "__main__":
    print(
        json.dumps(main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5])))
    )
