"""A part of a file that is not used refuses nothing, and one that is used is verified."""

import json
import pathlib
import uuid
import zipfile

import numpy as np
import pytest

import mxpool as mx
from command_line import save_model
from mxpool._cli import main
from support import MiB, host_only, normal, run_python, spare_budget

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pytestmark = host_only
USERS, ITEMS = normal(0, 4, 8), normal(1, 5000, 8)
RANKED = np.argsort(-(USERS @ ITEMS.T))
TABLES = "--users f.npz:users --items f.npz:items"
SEEN = {"user": [0, 2, 2], "item": [RANKED[0, 0], RANKED[2, 0], RANKED[2, 1]]}
BY_POSITION = "--user-column 0 --item-column 1"
UNSEEN = [RANKED[0, 1], RANKED[1, 0], RANKED[2, 2], RANKED[3, 0]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("f.npz", users=USERS, items=ITEMS)


def best(options="", tables=TABLES):
    assert main(f"recommend {tables} --top-k 1 --output top.csv {options}".split()) == 0
    return [line.split(",")[2] for line in pathlib.Path("top.csv").read_text().splitlines()[1:]]


def as_texts(items):
    return list(map(str, items))


def write(name, content):
    pathlib.Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def flip_a_bit(name, within):
    data = bytearray(pathlib.Path(name).read_bytes())
    data[data.index(within) + 3] ^= 1
    write(name, bytes(data))


@pytest.mark.parametrize("mmap", [True, False])
def test_a_zips_checksum_is_verified(mmap):
    flip_a_bit("f.npz", ITEMS[4000].tobytes())
    with pytest.raises(ValueError, match=r"f\.npz.*CRC"):
        mx.nd.load("f.npz", mmap)


def test_a_parquet_pages_checksum_is_verified(capsys):
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table(SEEN), "s.parquet", write_statistics=False, **options)
    flip_a_bit("s.parquet", np.int64(SEEN["item"]).tobytes())
    assert main(f"recommend {TABLES} --seen s.parquet --output top.csv".split()) == 1
    assert "checksum" in capsys.readouterr().err


def test_unused_members_of_a_zip():
    np.savez("f.npz", users=USERS, items=ITEMS, name="als", damaged=np.full(9, 7.5))
    with zipfile.ZipFile("f.npz", "a") as archive:
        archive.writestr("notes.txt", "trained in May")
    flip_a_bit("f.npz", np.full(9, 7.5).tobytes())
    assert best() == as_texts(RANKED[:, 0])


def test_unused_arrays_of_a_checkpoint_take_no_memory():
    save_model("m")
    unused = {f"arg:old_{number}": mx.nd.ones(8000) for number in range(1000)}
    tables = {"users": mx.nd.array(USERS), "items": mx.nd.array(ITEMS)}
    mx.nd.save("m-0000.params", mx.nd.load("m-0000.params") | unused | tables)
    del unused, tables
    write("ids.csv", "user\n1\n")
    with spare_budget(8 * MiB):
        assert best(tables=TABLES.replace("f.npz", "m-0000.params")) == as_texts(RANKED[:, 0])
        assert main(["predict", "m", "--input", "ids.csv", "--output", "top.csv"]) == 0


def test_unused_tensors_and_the_header_of_safetensors():
    pytest.importorskip("safetensors")
    forms, values = {"scales": {"dtype": "F8_E4M3", "shape": [4], "data_offsets": [0, 4]}}, bytes(4)
    for name, table in (("items", ITEMS), ("users", USERS)):
        offsets, values = [len(values), len(values) + table.nbytes], values + table.tobytes()
        forms[name] = {"dtype": "F32", "shape": table.shape, "data_offsets": offsets}
    header = json.dumps(forms).encode()
    write("f.safetensors", len(header).to_bytes(8, "little") + header + values)
    assert best(tables=TABLES.replace("npz", "safetensors")) == as_texts(RANKED[:, 0])
    with pytest.raises(ValueError, match="'scales' holds F8_E4M3 values"):
        mx.nd.load("f.safetensors")
    write("f.safetensors", (9 * MiB).to_bytes(8, "little") + header.ljust(9 * MiB) + values)
    with pytest.raises(ValueError, match="header is longer than the limit of 8388608 bytes"):
        mx.nd.load("f.safetensors")


def test_an_arrays_header_has_a_limit():
    write("a.npy", b"\x93NUMPY\2\0" + (2**31).to_bytes(4, "little"))
    with pytest.raises(ValueError, match="header is longer than the limit of 10000 bytes"):
        mx.nd.load("a.npy")


def test_unused_columns_of_parquet():
    pq.write_table(pa.table(SEEN | {"tags": [[1], None, []], "note": ["ab" * 9] * 3}), "s.parquet")
    note = pq.read_metadata("s.parquet").row_group(0).column(3)
    with open("s.parquet", "r+b") as file:
        file.seek(note.dictionary_page_offset)
        file.write(bytes(note.total_compressed_size))
    assert best("--seen s.parquet") == as_texts(UNSEEN)


def test_a_folder_of_parts_is_a_table():
    pq.write_to_dataset(pa.table(SEEN), "by_user", partition_cols=["user"])
    pathlib.Path("plain").mkdir()
    for number, kind in enumerate((pa.int32(), pa.string(), pa.float64())):
        part = pa.table(SEEN).slice(number, 1).cast(pa.schema({"user": kind, "item": kind}))
        pq.write_table(part, f"plain/part-{number}.snappy.parquet")
    write("plain/_SUCCESS", "")
    assert best("--seen by_user") == best("--seen plain") == as_texts(UNSEEN)


def test_the_index_that_pandas_keeps_in_the_metadata_is_a_column():
    index = {"kind": "range", "name": "user", "start": 2, "stop": -1, "step": -2}
    table = pa.table({"item": RANKED[[2, 0], 0]})
    metadata = {"pandas": json.dumps({"index_columns": [index]})}
    pq.write_table(table.replace_schema_metadata(metadata), "s.parquet")
    assert best("--seen s.parquet") == as_texts(RANKED[range(4), [1, 0, 1, 0]])


@pytest.mark.parametrize(
    ("header", "form", "options"),
    [
        ("userId,movieId,stars\n", "{},{},4.5\n", ""),
        ("stars;film;who\n", "4,5;{1};{0}\n", "--user-column Who --item-column film"),
        ("", "{}::{}::5::12:30\n", BY_POSITION),
        ("", "{},{},user\n", BY_POSITION),
        ("", '{},{},"a;b",\n', BY_POSITION),
        ("Ratings\nwho,what\n", "{},{}\n", BY_POSITION),
        ("Ratings by user, item, and day\nuser,item\n", "{},{}\n", ""),
        ("2024-01-05\n# columns: user, item\nuser,item\n", "{},{}\n", ""),
        ("user\titem\ttitle\n", '{}\t{}\t"Great" Cats\n', ""),
    ],
)
def test_which_column_is_which(header, form, options):
    write("seen.dat", header + "".join(map(form.format, SEEN["user"], SEEN["item"])))
    assert best(f"--seen seen.dat {options}") == as_texts(UNSEEN)


def test_a_first_row_of_text_is_not_taken_for_a_header():
    write("users.txt", "ann\n5\n6\n7\n")
    write("items.txt", "\n".join(f"i{row}" for row in range(len(ITEMS))))
    write("seen.csv", "".join(map("{},i{}\n".format, ["ann", 6, 6], SEEN["item"])))
    ids = "--user-ids users.txt --item-ids items.txt --user-column 0 --item-column 1"
    assert best(f"--seen seen.csv {ids}") == [f"i{row}" for row in UNSEEN]


def test_a_list_is_taken_as_it_is():
    odd = ["#", '"', " a", "a", ",", "1,5", "'s", "---", "a\tb", "A"]
    names = [*odd, *(f"w{row}" for row in range(len(odd), len(ITEMS)))]
    write("words.txt", "\n".join(names))
    for row, name in enumerate(odd):
        write("allow.txt", name)
        words = f"recommend {TABLES} --item-ids words.txt --allow allow.txt --output top.parquet"
        assert main(words.split()) == 0
        found = pq.read_table("top.parquet").to_pydict()
        assert found["item"] == [name] * 4
        np.testing.assert_allclose(found["score"], USERS @ ITEMS[row], atol=1e-5)


@pytest.mark.parametrize(
    ("header", "form", "column"),
    [
        ("", "i{0},Film {0},{1}\n", 0),
        ("", "i{0}::Star Wars: {1}\n", 0),
        ("", "i{0} {0}\n", 0),
        (",movieId\n", "{0},i{0}\n", 0),
        ("Items\nitem,title\n", 'i{0},"two\nlines"\n', "item"),
        ("sku\n", "i{0}\n", "sku"),
    ],
)
def test_a_column_of_ids(header, form, column):
    genres = ["War|Drama", "Comedy", "War|Crime|Drama"]
    write("items.csv", header + "".join(form.format(i, genres[i % 3]) for i in range(len(ITEMS))))
    found = best(f"--item-ids items.csv --item-column {column}")
    assert found == [f"i{row}" for row in RANKED[:, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [("zed\nbob_id\n0\n", "line 1: user is 'zed'"), ('user\n0\n""\n', "line 3: user is ''")],
)
def test_no_line_of_a_list_is_dropped(content, message, capsys):
    write("users.txt", "0\n1\n2\n3\n")
    write("some.txt", content)
    assert main(f"recommend {TABLES} --user-ids users.txt --input some.txt --output -".split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="this Arrow has no UUIDs")
def test_uuids_are_read_as_people_write_them():
    ids = [uuid.UUID(int=row) for row in range(len(ITEMS))]
    write("items.txt", "\n".join(map(str, ids)))
    items = pa.array([ids[row].bytes for row in SEEN["item"]], pa.uuid())
    pq.write_table(pa.table(SEEN | {"item": items}), "s.parquet")
    assert best("--item-ids items.txt --seen s.parquet") == [str(ids[row]) for row in UNSEEN]


@pytest.mark.parametrize(("header", "column"), [("", 0), ("code,title\n", "code")])
def test_a_table_is_not_taken_for_a_list(header, column, capsys):
    write("items.csv", header + "".join(f"i{row},A film\n" for row in range(len(ITEMS))))
    assert main(f"recommend {TABLES} --item-ids items.csv --output top.csv".split()) == 1
    assert "'items.csv' is a table" in capsys.readouterr().err
    assert best(f"--item-ids items.csv --item-column {column}") == [
        f"i{row}" for row in RANKED[:, 0]
    ]


def test_arrow_is_imported_only_for_a_table():
    write("seen.csv", "user,item\n0,1\n")
    run_python(f"""
        import sys
        from mxpool._cli import main
        words = "recommend {TABLES} --output top.csv".split()
        assert main(words) == 0 and "pyarrow" not in sys.modules
        assert main([*words, "--seen", "seen.csv"]) == 0 and "pyarrow" in sys.modules
    """)
