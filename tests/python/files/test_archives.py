"""SageMaker's model.tar.gz."""

import gzip
import io
import os
import pathlib
import pickle
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import mxpool as mx
from command_line import SCORES, USER_ROWS, mxpool, save_model, top_lines
from support import host_only

pytestmark = host_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)
    monkeypatch.chdir(tmp_path)
    save_model("m")
    yield tmp_path
    assert os.listdir(tmp_path / "scratch") == []


def read(name):
    return pathlib.Path(name).read_bytes()


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def pack(files):
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def checkpoint(graph, params):
    return {graph: read("m-symbol.json"), params: read("m-0000.params")}


LAYOUTS = {
    "machine": lambda: {"model_algo-1": zipped(checkpoint("symbol.json", "params"))},
    "linear": lambda: {
        "model_algo-1": zipped(checkpoint("mx-mod-symbol.json", "mx-mod-0000.params"))
    },
    "script": lambda: checkpoint("./m-symbol.json", "./m-0000.params") | {"._m-0000.params": b"x"},
    "names that lead outside": lambda: checkpoint("../symbol.json", "../../params"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mmap", [None, True])
def test_it_opens_as_a_checkpoint(layout, mmap):
    pack(LAYOUTS[layout]())
    files = sorted(os.listdir())
    module = mx.mod.Module.load("model.tar.gz", 0, mmap=mmap, data_names=["user"])
    module.bind([("user", (2,))], for_training=False)
    best = module.predict(mx.nd.array([7, 3])).asnumpy().argmax(axis=1)
    assert best.tolist() == SCORES[[7, 3]].argmax(axis=1).tolist()
    assert sorted(os.listdir()) == files


def test_mapped_parameters_outlive_their_file():
    table = np.float32(np.arange(40_000))
    mx.nd.save("big", {"arg:table": mx.nd.array(table)})
    pack({"model_algo-1": read("big")})
    loaded = mx.nd.load("model.tar.gz")["arg:table"]
    np.testing.assert_array_equal(loaded.asnumpy(), table)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(loaded)).asnumpy(), table)
    with pytest.raises(ValueError, match="'model.tar.gz' holds no graph"):
        mx.model.load_checkpoint("model.tar.gz", 0)


def test_the_epoch_chooses():
    pack({"m-0001.params": b"damaged", "m-0002.params": read("m-0000.params")})
    arg_params, _ = mx.model.load_params("model.tar.gz", 2)
    np.testing.assert_array_equal(arg_params["users_weight"].asnumpy(), USER_ROWS)
    for epoch, message in ((1, "'model.tar.gz:m-0001.params'"), (3, "for epoch 3")):
        with pytest.raises(mx.MXNetError, match=message):
            mx.model.load_params("model.tar.gz", epoch)
    with pytest.raises(ValueError, match="more than one file of parameters"):
        mx.nd.load("model.tar.gz")


def test_a_link_is_not_followed(folder):
    link = tarfile.TarInfo("params")
    link.type, link.linkname = tarfile.SYMTYPE, str(folder / "m-0000.params")
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        archive.addfile(link)
    with pytest.raises(ValueError, match="holds no file of parameters"):
        mx.nd.load("model.tar.gz")


def test_limits_and_damage(folder):
    huge = tarfile.TarInfo("params")
    huge.size = 2**32
    pack({"model_algo-1": zipped({f"{i}.params": b"" for i in range(10_001)})})
    many = read("model.tar.gz")
    pack({"model_algo-1": zipped({f"{i:060000}": b"" for i in range(80)})})
    long_list = read("model.tar.gz")
    name, pax = tarfile.TarInfo("a"), tarfile.TarInfo("a")
    name.type, name.size, pax.type, pax.size = tarfile.GNUTYPE_LONGNAME, 2**30, tarfile.XHDTYPE, 9
    inner = bytearray(zipped({"params": b"x"}))
    size = inner.index(b"PK\x01\x02") + 24
    inner[size : size + 4] = (2**31).to_bytes(4, "little")
    pack({"model_algo-1": bytes(inner)})
    large_inside = read("model.tar.gz")
    pack(LAYOUTS["script"]())
    whole = read("model.tar.gz")
    for content, message in (
        (gzip.compress(huge.tobuf()), "more than the limit of 268435456 bytes"),
        (large_inside, "more than the limit of 268435456 bytes"),
        (many, "more than the limit of 10000 files"),
        (long_list, "list of files is longer than the limit of 4194304 bytes"),
        (gzip.compress(name.tobuf(tarfile.GNU_FORMAT)), "headers pass the limit"),
        (gzip.compress((pax.tobuf() + b"9 a=bcde\n".ljust(512, b"\0")) * 999), "headers pass the"),
        (whole[: len(whole) // 2], "truncated, damaged or no archive"),
        (whole[:-8] + bytes(8), "CRC check failed"),
    ):
        (folder / "model.tar.gz").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            mx.nd.load("model.tar.gz")


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_many_files_are_within_the_limits(form):
    with tarfile.open("model.tar.gz", "w:gz", format=form) as archive:
        for number in range(300):
            archive.add("m-symbol.json", f"{'code/' * 60}{number}.py")
        archive.add("m-0000.params", "deep/" * 800 + "m-0000.params")
    assert "arg:users_weight" in mx.nd.load("model.tar.gz")


def test_predict_and_inspect(folder):
    pack(LAYOUTS["linear"]())
    (folder / "ids.csv").write_text("7\n3\n")
    result = mxpool("predict model.tar.gz --node items --input ids.csv --output -", folder)
    assert result.stdout.splitlines() == top_lines(SCORES[[7, 3]], 10), result.stderr
    assert "users_weight" in mxpool("inspect model.tar.gz", folder).stdout


@pytest.mark.parametrize(
    ("options", "users", "items"),
    [
        ("0:3", range(3), range(3, 9)),
        ("6:", range(6, 9), range(6)),
        ("0:2 --item-features 4:8", range(2), range(4, 8)),
    ],
)
def test_a_factorisation_machine(folder, options, users, items):
    rng = np.random.default_rng(0)
    v, w1, w0 = (np.float32(rng.integers(-9, 10, shape)) for shape in ((9, 4), (9, 1), (1,)))
    arrays = {"v": v, "w1_weight": w1, "w0_weight": w0}
    params = {f"arg:{name}": mx.nd.array(each) for name, each in arrays.items()}
    params |= {name: params[name].tostype("row_sparse") for name in ("arg:v", "arg:w1_weight")}
    mx.nd.save("params", params)
    pack({"model_algo-1": zipped({"params": read("params"), "meta.json": b"{}"})})
    x = np.eye(9)[users, None] + np.eye(9)[None, items]
    scores = w0 + x @ w1[:, 0] + ((x @ v) ** 2 - x**2 @ v**2).sum(axis=2) / 2
    words = "recommend --sagemaker model.tar.gz --top-k 3 --output - --user-features"
    result = mxpool(f"{words} {options}", folder)
    assert result.stdout.splitlines()[1:] == top_lines(scores, 3)[1:], result.stderr
    overlap = mxpool(f"{words} 0:5 --item-features 4:", folder).stderr
    assert "must be separate parts of the model's 0:9" in overlap
