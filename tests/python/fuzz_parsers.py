"""The parsers that are written in Python, as targets for a fuzzer.

`./run fuzz` runs `fuzz_parsers.py TARGET CORPUS [libFuzzer's options]` for each, and
test_fuzz_parsers.py is the short, seeded stand-in. A parser may only refuse with mxpool's errors.
"""

import contextlib
import gzip
import io
import os
import pathlib
import sys
import tarfile
import warnings
import zipfile

import numpy as np

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["mxpool"]):
        import mxpool._cli
        import mxpool._text.csv_table
        import mxpool._text.parquet_table

import mxpool as mx
import mxpool._cli

HERE = pathlib.Path(__file__).resolve().parent
RECOMMEND = "recommend --users f.npz:users --items f.npz:items --top-k 2 --output top.csv"
IDS = "--user-ids users.txt --item-ids items.txt"


def written(name, data):
    pathlib.Path(name).write_bytes(data)
    return name


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def set_up():
    """Writes, in the current folder, the sound files that go with a mutated one."""
    np.savez("f.npz", users=np.eye(3), items=np.eye(3))
    written("users.txt", "ann\n7\nZoë\n".encode())
    written("items.txt", b"Fly, The\n007\nDune\n")
    user = mx.sym.Embedding(mx.sym.var("user"), input_dim=3, output_dim=2, name="users")
    net = mx.sym.broadcast_mul(user, mx.sym.var("age").reshape((-1, 1)))
    mx.model.save_checkpoint("m", 0, net, {"users_weight": mx.nd.ones((3, 2))}, {})


def command(words, name):
    def parse(data):
        arguments = mxpool._cli._parser().parse_args([*words.split(), written(name, data)])
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            arguments.run(arguments)

    return parse


def read_all(iterator):
    for batch in iterator:
        batch.data[0].asnumpy()


def arrays(data):
    loaded = mx.nd.load(written("arrays", data), mmap=len(data) % 2 == 0)
    for array in loaded.values() if isinstance(loaded, dict) else loaded:
        if array.size < 10_000:
            array.asnumpy()


def archive(data):
    """Compressed here, or nearly every mutation would stop at gzip's checksum."""
    mx.model.load_checkpoint(written("model.tar.gz", gzip.compress(data, 1)), 0)


def states(data):
    updater = mx.optimizer.get_updater(mx.optimizer.Adam())
    updater.load(written("adam.states", data))
    updater(0, mx.nd.ones(3), mx.nd.ones(3))


def array_seeds():
    table = np.arange(6, dtype=np.uint16).reshape(2, 3)
    return [
        saved(lambda file: np.save(file, table.T)),
        saved(lambda file: np.savez(file, a=table, b=np.float16(table))),
        saved(lambda file: np.savez_compressed(file, a=table)),
    ]


def safetensors_seeds():
    from safetensors.numpy import save

    return [save({"a": np.eye(2, dtype=np.float16), "b": np.arange(3), "c": np.empty((0, 2))})]


def parquet_seeds():
    import pyarrow.parquet

    table = pyarrow.table({"user": ["ann", "7"], "item": ["Dune", "007"], "stars": [1.5, None]})
    return [saved(lambda file: pyarrow.parquet.write_table(table, file, compression="none"))]


def zip_seeds():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as inner:
        inner.write("m-symbol.json", "symbol.json")
        inner.write("m-0000.params", "params")
    return [file.getvalue()]


def tar_seeds():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as outer:
        outer.add("m-symbol.json")
        outer.add("m-0000.params")
    return [file.getvalue().rstrip(b"\0") + bytes(2048)]


def state_seeds():
    updater = mx.optimizer.get_updater(mx.optimizer.Adam())
    updater(0, mx.nd.ones(3), mx.nd.ones(3))
    return [updater.get_states(), updater.get_states(dump_optimizer=True)]


PAIRS = 'Seen\nUser;item\nann;"Fly, The"\n\n7.0;007\nZoë;Jaws\n'
# Each target's parser, and what makes its seeds, which it must accept.
TARGETS = {
    "rows": (
        command("predict m --output top.csv --input", "rows.csv"),
        lambda: [b"# today\nage,user\n1.5,2\n3e2,0\n", b"2;1,5\r\n0;7\r\n", b'user\tage\n"1"\t2\n'],
    ),
    "pairs": (
        command(f"{RECOMMEND} {IDS} --seen", "seen.csv"),
        lambda: [PAIRS.encode(), PAIRS.encode("utf-16")],
    ),
    "ids": (
        command(f"{RECOMMEND} {IDS} --input", "listed.txt"),
        lambda: [b"ann\n7\n", b"row,user\n0,ann\n", b'user_id\n"ann"\n'],
    ),
    "gzip": (
        command(f"{RECOMMEND} {IDS} --seen", "seen.csv.gz"),
        lambda: [gzip.compress(PAIRS.encode())],
    ),
    "parquet": (command(f"{RECOMMEND} {IDS} --seen", "seen.parquet"), parquet_seeds),
    "trace": (
        command("trace", "trace.csv"),
        lambda: [path.read_bytes() for path in sorted(HERE.glob("trace_format_*.csv"))],
    ),
    "csv_iterator": (
        lambda data: read_all(mx.io.CSVIter(written("x.csv", data), (2,), batch_size=2)),
        lambda: [b"a,b\n1,2\n-3.5,4e1\n5,6\n"],
    ),
    "libsvm": (
        lambda data: read_all(mx.io.LibSVMIter(written("x.libsvm", data), (9,), batch_size=2)),
        lambda: [b"1 0:1.5 3:2\n0 qid:4 8:-1 2:1e3 # note\n1\n"],
    ),
    "numpy": (arrays, array_seeds),
    "safetensors": (arrays, safetensors_seeds),
    "tar": (archive, tar_seeds),
    "zip": (lambda data: mx.model.load_checkpoint(written("model_algo-1", data), 0), zip_seeds),
    "states": (states, state_seeds),
}


def accepts(target, data):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            TARGETS[target][0](data)
    except mx.MXNetError:
        return False
    return True


def fuzz(target, corpus, *options):
    corpus = pathlib.Path(corpus).resolve()
    corpus.mkdir(parents=True, exist_ok=True)
    folder = corpus.with_name(f"{target}-files")
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    set_up()
    for number, seed in enumerate(TARGETS[target][1]()):
        written(corpus / f"seed-{number}", seed)
    mx.storage.set_budget(mx.cpu(), "256MiB")
    atheris.Setup([sys.argv[0], str(corpus), *options], lambda data: accepts(target, data))
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(*sys.argv[1:]) if sys.argv[1:] else print(*TARGETS)
