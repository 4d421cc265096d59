import os
import subprocess
import sys
import tempfile
import time

import pytest

from trinity_ops.base.errors import OpsError
from trinity_ops.episodes import cache as module
from trinity_ops.episodes.cache import LARGE, TableCache

FILLING = """
import time
from trinity_ops.episodes.cache import TableCache
def make(scratch):
    print("made")
    (scratch / "table").write_text("first half, ")
    time.sleep(0.3)
    (scratch / "table").write_text("first half, second half")
    return scratch / "table"
print(TableCache().fill("key", make, "large").read().decode())
"""


def fill(cache, key, **more):
    def make(scratch):
        (scratch / "table").write_text(key * 10)
        return scratch / "table"

    return cache.fill(key, make, LARGE, **more)


def test_of_several_processes_one_makes_a_table_and_all_read_it_whole():
    environment = os.environ | {"TMPDIR": tempfile.gettempdir()}
    command = [sys.executable, "-c", FILLING]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    printed = sorted(process.communicate()[0] for process in processes)
    assert printed == ["first half, second half\n"] * 2 + ["made\nfirst half, second half\n"]


def test_the_least_recently_used_go_and_an_open_one_stays_readable(monkeypatch):
    monkeypatch.setattr(module, "MAX_BYTES", 30)
    cache, opened = TableCache(), {}
    for age, key in zip((40, 30, 20), "abc", strict=True):
        opened[key] = fill(cache, key)
        os.utime(opened[key].fileno(), (0, time.time() - age))
    cache.open("a").close()
    fill(cache, "d", spare=["b"])
    assert [key for key in "abcd" if cache.has(key)] == ["a", "b", "d"] and opened["c"].read() == b"c" * 10


def test_a_table_that_lies_unused_for_long_goes():
    cache = TableCache()
    with fill(cache, "a") as file:
        os.utime(file.fileno(), (0, 0))
    fill(cache, "b")
    assert not cache.has("a")


def test_a_failed_or_killed_maker_leaves_nothing():
    cache = TableCache()
    (cache.folder / LARGE).mkdir()
    (cache.folder / LARGE / "download").write_text("left by a killed process")
    with pytest.raises(FileNotFoundError):
        cache.fill("a", lambda scratch: scratch / "download", LARGE)
    assert [path.name for path in cache.folder.iterdir()] == ["large.lock"]


def test_a_folder_that_others_may_enter_or_a_link_is_refused(tmp_path):
    folder = TableCache().folder
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o755)
    with pytest.raises(OpsError, match="for this user alone"):
        TableCache()
    folder.rmdir()
    folder.symlink_to(tmp_path)
    with pytest.raises(OpsError, match="for this user alone"):
        TableCache()
