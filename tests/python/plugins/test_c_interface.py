"""The C interface where it spills, which cannot be turned off again in a process."""

from frameworks import check
from support import host_only

pytestmark = host_only

LIBRARY = """
        import ctypes
        from ctypes import c_size_t, c_void_p
        c, HOST = ctypes.CDLL(mx._core.__file__), -1
        c.mxpool_get_client.restype = c.mxpool_allocate.restype = c_void_p
        c.mxpool_block_size.restype, c.mxpool_last_error.restype = c_size_t, ctypes.c_char_p
        client = c_void_p(c.mxpool_get_client(b"tests"))
        assert c.mxpool_set_budget(b"4MiB") == c.mxpool_spill_to(os.environb[b"FOLDER"]) == 0
        def allocate(size):
            return c_void_p(c.mxpool_allocate(client, HOST, c_size_t(size), None))
"""


def test_a_freed_block_has_no_size_and_a_second_free_is_ignored(tmp_path):
    code = """
        for size, again in ((1024, 1), (MiB, 0), (8 * MiB, 0)):  # cached, pooled and spilled
            block = allocate(size)
            assert c.mxpool_block_size(HOST, block) == size
            assert c.mxpool_free(client, HOST, block, None) == 1
            assert c.mxpool_block_size(HOST, block) == 0
            assert c.mxpool_free(client, HOST, block, None) == again
        c.mxpool_empty_cache()
        assert mx.storage.stats().in_use == mx._core.client_stats("tests")["in_use"] == 0
    """
    check(LIBRARY + code, FOLDER=str(tmp_path))


def test_a_request_beyond_the_disk_is_a_lack_of_memory(tmp_path):
    code = """
        import shutil
        assert not allocate(2 * shutil.disk_usage(os.environ["FOLDER"]).total)
        assert b"nor on the disk" in c.mxpool_last_error()
        assert c.mxpool_was_out_of_memory() == 1
    """
    check(LIBRARY + code, FOLDER=str(tmp_path))


def test_the_budget_is_the_one_that_was_set_last(tmp_path):
    code = """
        c.mxpool_get_budget.restype = c_size_t
        assert c.mxpool_get_budget(HOST) == 4 * MiB
        mx.storage.set_budget(mx.cpu(), "5GiB")
        assert c.mxpool_get_budget(HOST) == 5 << 30
        for absent in (999, -2):
            assert c.mxpool_get_budget(absent) == 0
            assert str(absent).encode() in c.mxpool_last_error()
    """
    check(LIBRARY + code, FOLDER=str(tmp_path))
