"""The helpers that MXNet's scripts import from test_utils."""

import zipfile

import numpy as np
import pytest

import mxpool as mx


def test_comparisons_go_by_the_narrower_dtype():
    wide, near = np.ones(3), np.full(3, 1.01)
    assert mx.test_utils.almost_equal(mx.nd.array(wide, dtype="float16"), near)
    assert not mx.test_utils.almost_equal(wide, near)
    with pytest.raises(AssertionError):
        mx.test_utils.assert_almost_equal(mx.nd.array(wide), near)


def test_a_download_and_its_files_appear_only_when_whole(tmp_path):
    source, folder = tmp_path / "source.zip", tmp_path / "data"
    with pytest.raises(OSError, match="cannot download"):
        mx.test_utils.get_zip_data(str(folder), source.as_uri(), "a.zip")
    assert list(folder.iterdir()) == []
    with zipfile.ZipFile(source, "w") as archive:
        archive.writestr("set/good", "sound")
        archive.writestr("set/bad", "12345")
    source.write_bytes(source.read_bytes().replace(b"12345", b"12346"))
    with pytest.raises(zipfile.BadZipFile):
        mx.test_utils.get_zip_data(str(folder), source.as_uri(), "a.zip")
    assert {each.name: each.read_text() for each in (folder / "set").iterdir()} == {"good": "sound"}
