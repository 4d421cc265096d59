import time

import pytest

from trinity_ops.base.errors import OpsError
from trinity_ops.store import lock
from trinity_ops.store.folder import FolderStore


def test_a_failure_gives_the_lock_up(tmp_path):
    store = FolderStore(tmp_path)
    with pytest.raises(OpsError), lock.locked(store, "lock"):
        assert len(store.list("lock")) == 1
        raise OpsError("Refused.")
    assert store.list("lock") == {}


def test_the_claim_of_a_killed_process_is_waited_out_and_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "ABANDONED_AFTER_SECONDS", 0.3)
    store, started = FolderStore(tmp_path), time.monotonic()
    store.write("lock/killed", "")
    with lock.locked(store, "lock"):
        assert time.monotonic() - started > 0.3 and "killed" not in store.list("lock")
