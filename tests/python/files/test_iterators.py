import json
import tracemalloc

import numpy as np
import pytest

import mxpool as mx
from support import MiB, assert_same, run_mxnet, spare_budget

PASSES = """
def passes(batches, count):
    found = []
    for _ in range(count):
        found.append([[b.pad, [each.asnumpy().tolist() for each in b.data + b.label]]
                      for b in batches])
        batches.reset()
    shapes = [[name, list(shape)] for name, shape in batches.provide_data + batches.provide_label]
    return [found, shapes]
rows = np.arange(14).reshape(7, 2)
found = [passes(mx.io.NDArrayIter(data, np.arange(7), size, last_batch_handle=last), 3)
         for data in (rows, [rows, -rows], {'b': mx.nd.array(rows), 'a': rows + 1})
         for size, last in [(3, 'pad'), (7, 'pad'), (16, 'pad'), (3, 'discard'), (3, 'roll_over')]]
found.append(passes(mx.io.CSVIter(data_csv=csv, data_shape=(2, 1), batch_size=2), 1))
found.append(passes(mx.io.CSVIter(data_csv=csv, data_shape=(2,), label_csv=csv, label_shape=(2,),
                                  batch_size=3, dtype='int64'), 1))
found.append(passes(mx.io.LibSVMIter(data_libsvm=svm, data_shape=(4,), batch_size=2), 1))
"""
ROWS = np.float32([[1, 2.5], [30, -4], [999, 0.125]])


def test_batches_and_padding_are_mxnets(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4\n5,6\n")
    (tmp_path / "a.svm").write_text("1 0:0.5 3:2\n-1\n0 2:7\n")
    code = f"csv, svm = '{tmp_path}/a.csv', '{tmp_path}/a.svm'\n{PASSES}"
    ours = {"mx": mx, "np": np}
    exec(code, ours)
    theirs = json.loads(run_mxnet(code + "import json; print(json.dumps(found))"))
    for actual, expected in zip(ours["found"], theirs, strict=True):
        assert actual == expected


STEPS = """
def plain(found):
    if isinstance(found, (list, tuple)):
        return ['list', [plain(each) for each in found]]
    return np.asarray(found.asnumpy() if hasattr(found, 'asnumpy') else found).tolist()
def state(batches):
    return plain([batches.getdata(), batches.getlabel(), batches.getpad(), batches.getindex()])
def steps(batches):
    found = [state(batches) for _ in batches]
    if not isinstance(batches, mx.io.NDArrayIter):
        return found
    batches.hard_reset()
    while batches.iter_next():
        found.append(state(batches))
    return [found, plain(batches.data), plain(batches.label)]
class Doubled(mx.io.NDArrayIter):
    def getdata(self):
        return [each * 2 for each in super().getdata()]
class Countdown(mx.io.DataIter):
    left = 3
    def iter_next(self):
        self.left -= 1
        return self.left >= 0
    def getdata(self):
        return [mx.nd.array([self.left])]
class Labelled(Countdown):
    getlabel, getpad, getindex = Countdown.getdata, lambda self: 1, lambda self: [self.left]
rows = np.arange(14).reshape(7, 2)
found = [steps(mx.io.NDArrayIter({'b': rows, 'a': -rows}, label, 3, last_batch_handle=last))
         for label in (None, np.arange(7)) for last in ('pad', 'discard', 'roll_over')]
found.append(steps(mx.io.CSVIter(data_csv=csv, data_shape=(2,), batch_size=3)))
found.append(steps(mx.io.LibSVMIter(data_libsvm=svm, data_shape=(4,), batch_size=3)))
for batches in Doubled(rows, batch_size=4), Countdown(), Labelled(), mx.io.DataIter():
    found.append([plain([b.data, b.label, b.pad, b.index]) for b in batches])
found.append([mx.io.DataDesc.get_batch_axis(each) for each in (None, 'TNC', 'C')])
"""


def test_the_steps_of_an_iterator_are_mxnets(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4\n5,6\n")
    (tmp_path / "a.svm").write_text("1 0:0.5 3:2\n-1\n0 2:7\n")
    code = f"csv, svm = '{tmp_path}/a.csv', '{tmp_path}/a.svm'\n{STEPS}"
    ours = {"mx": mx, "np": np}
    exec(code, ours)
    theirs = json.loads(run_mxnet(code + "import json; print(json.dumps(found))"))
    for actual, expected in zip(ours.pop("found"), theirs, strict=True):
        assert actual == expected
    ours.clear()


def test_a_file_is_walked_with_iter_next(tmp_path):
    batches = read_csv(tmp_path, "1\n2\n3\n", (1,), 2)
    for unread in (batches, mx.io.NDArrayIter(np.ones(1))):
        with pytest.raises(mx.MXNetError, match="call next or iter_next first"):
            unread.getdata()
    for _ in range(2):
        seen = []
        while batches.iter_next():
            seen.append((batches.getdata().asnumpy().ravel().tolist(), batches.getpad()))
        assert seen == [([1, 2], 0), ([3, 1], 1)]
        batches.reset()


def test_data_and_label_are_in_the_order_of_the_pass():
    batches = mx.io.NDArrayIter(np.arange(50), -np.arange(50), 50, shuffle=True)
    ((name, data),), ((_, label),) = batches.data, batches.label
    assert name == "data"
    assert_same(data, batches.next().data[0])
    assert_same(label, -data)
    batches.data = "a subclass's own"
    assert batches.data == "a subclass's own"


def test_a_layout_says_which_axis_is_batched():
    steps = np.float32([[0, 1, 2], [3, 4, 5]])
    for source in (steps, mx.nd.array(steps)):
        batches = mx.io.NDArrayIter(source, batch_size=2, layout="TN")
        assert_same([each.data[0].asnumpy() for each in batches], [steps[:, :2], steps[:, [2, 0]]])
    with pytest.raises(ValueError, match="mark the batch's axis"):
        mx.io.NDArrayIter(steps, layout="TC")
    with pytest.raises(ValueError, match="batch on axis 2"):
        mx.io.NDArrayIter(steps, layout="TCN")


def test_shuffling_keeps_rows_together_and_csr_can_be_padded():
    rows = np.arange(1, 11, dtype=np.float32)
    batches = mx.io.NDArrayIter(mx.nd.array(np.diag(rows)).tostype("csr"), rows, 4, shuffle=True)
    seen = []
    for batch in batches:
        assert batch.data[0].stype == "csr"
        assert_same(batch.data[0].sum(1), batch.label[0])
        seen += batch.label[0].asnumpy()[: 4 - batch.pad].tolist()
    assert sorted(seen) == rows.tolist()


def test_a_shuffled_order_is_numpys_and_takes_four_bytes_a_row():
    ids = mx.nd.arange(200_000)
    np.random.seed(0)
    tracemalloc.start()
    try:
        batches = mx.io.NDArrayIter(ids, batch_size=9, shuffle=True)
        first = batches.next().data[0]
        batches.reset()
        assert tracemalloc.get_traced_memory()[1] < 5 * len(ids)
    finally:
        tracemalloc.stop()
    assert_same(first, np.float32(np.random.RandomState(0).permutation(len(ids))[:9]))


def read_csv(tmp_path, content, shape=(2,), size=3):
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return mx.io.CSVIter(tmp_path / "a.csv", shape, size)


@pytest.mark.parametrize(
    "content",
    [
        "1,2.5\n30,-4\n999,0.125",
        "\ufeff1,2.5\r\n30,-4\r\n999,0.125\r\n",
        "1;2,5;\r30;-4;\r999.0;0,125;\r",
        "Export of 3 rows\n\nId\tScore\n1\t2.5\n\t\n30\t-4\n999\t1.25e-1\n",
        '# made by hand\n "1" , "2.5"\n\n+30 , -4\n999 , .125\n',
        "1  2.5\n30  -4\n999  0.125\n",
        "a,b\n---,---\n1,2.5\n# a remark, or two\n30,-4\n999,0.125\n",
        ",a,b\n0,1,2.5\n1,30,-4\n2,999,0.125\n",
        "1,2.5\n30,-4\n999,0.125\n".encode("utf-16"),
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert_same(read_csv(tmp_path, content).next().data[0], ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n\n3,x\n", "line 3: field 2 is 'x'"),
        ("1,x\n3,4\n", "line 1: '1,x' is neither"),
        ("1,2\n3\n", "line 2: the row has 1 field, but the first has 2"),
        ("1,2\n3,4,5\n", "line 2: the row has 3 fields"),
        ("a\n1,2,3\n", "line 2: the rows have 3 numbers"),
        ("1;1,234\n", "line 1: .*decimal one or mark thousands"),
        ('1,2\n3,"4\n', "line 2: a quote"),
        ("a,b\n", "no rows"),
        ("PK\3\4\0", "line 1: this is not text; the file starts with 'PK"),
        ("0,5;1\n2;1.234\n", "line 2: .*decimal one or mark thousands"),
        ("1.234;1\n2;0,5\n", "line 1: .*mark thousands"),
        ("1,2\n#N/A,3\n", "line 2: field 1 is '#N/A'"),
        ("#REF!,#REF!\n1,2\n", "line 1: field 1 is '#REF!'"),
        ('1,2\n"3,4\n"5,6\n', "line 2: a quote"),
    ],
    ids=lambda value: value[:20],
)
def test_a_csv_error_names_its_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_csv(tmp_path, content)


def test_one_large_id_decides_for_the_whole_file_and_every_pass_starts_at_the_top(tmp_path):
    batches = read_csv(tmp_path, "1\n2\n16777217\n", (1,), 2)
    for _ in range(2):
        assert_same(
            [batch.data[0].asnumpy() for batch in batches],
            np.int64([[[1], [2]], [[16777217], [1]]]),
        )
        batches.reset()


def test_libsvm_as_people_save_it_and_in_parts(tmp_path):
    (tmp_path / "a").write_bytes(
        b"\xef\xbb\xbfClicks: May\r\n+1\t3:2  0:.5 # note\r\n\r\n-1 qid:4\r\n"
    )
    (tmp_path / "b").write_text("0 2:7")
    batch = mx.io.LibSVMIter(tmp_path, 4, 3).next()
    assert_same(batch.data[0], np.float32([[0.5, 0, 0, 2], [0, 0, 0, 0], [0, 0, 7, 0]]))
    assert_same(batch.label[0], np.float32([1, -1, 0]))
    assert_same(
        mx.io.LibSVMIter(tmp_path, 4, 5, num_parts=2, part_index=1).next().label[0],
        np.float32([-1, 0, -1, 0, -1]),
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 4:1", "may count from 1"),
        ("1 2:1 2:3", "repeated"),
        ("1 2", "column:value"),
        ("0:1 2:1", "label"),
        ("1 1:x", "1:x"),
    ],
)
def test_a_libsvm_error_names_its_line(tmp_path, line, message):
    (tmp_path / "a").write_text(f"1 0:1\n{line}\n")
    with pytest.raises(ValueError, match=f"line 2: .*{message}"):
        mx.io.LibSVMIter(tmp_path / "a", 4, 1)


def test_libsvm_rounds_no_large_id(tmp_path):
    (tmp_path / "a").write_text(f"0 1:{2**24 + 1}\n")
    batch = mx.io.LibSVMIter(tmp_path / "a", 2, 1, tmp_path / "a", 2).next()
    for read in (*batch.data, *batch.label):
        assert_same(read, np.int64([[0, 2**24 + 1]]))


def test_large_ids_stay_exact_in_a_batch_that_spans_an_empty_file(tmp_path):
    for name, text in {"a": f"{2**60 + 1}\n", "b": "", "c": f"{2**60 + 3}\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    batch = next(mx.io.CSVIter(tmp_path, (1,), 2, dtype="int64"))
    assert batch.data[0].tolist() == [[2**60 + 1], [2**60 + 3]]


@pytest.mark.parametrize("room", [2 * MiB, 400 * MiB])
def test_the_copy_of_a_large_input_is_in_the_budget_or_in_a_file(room):
    values = np.arange(2**20, dtype="float32")
    with spare_budget(room, mx.cpu()):
        tracemalloc.start()
        batches = mx.io.NDArrayIter(values, batch_size=1000, shuffle=True)
        outside = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert outside < MiB
    assert (mx.storage.stats(mx.cpu()).in_use >= 8 * MiB) == (room > 2 * MiB)
    values[:] = 0
    assert_same(np.sort(batches.data[0][1].asnumpy()), np.arange(2**20, dtype="float32"))
