import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.nights import publish_night
from trinity_ops.store import index
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.folder import FolderStore
from trinity_ops.verdict import pins


class SlowToRead(FolderStore):
    def read(self, key):
        data = super().read(key)
        time.sleep(0.1)
        return data


@pytest.mark.lengthy
def test_pins_and_resets_at_the_same_time_are_all_kept(tmp_path):
    (store := FolderStore(tmp_path / "store")).check()
    publish_night(store, tmp_path / "runs", 0, solved=50)
    (night,) = index.entries(store)

    def decide(change, user):
        change(SlowToRead(tmp_path / "store"), [night], night, pins.decision_by(user))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decide, [pins.pin, pins.reset] * 2, "abcd"))
    policy = read_policy(store, night.benchmark)
    assert sorted(each.decision.user for each in (*policy.pins, *policy.resets)) == list("abcd")
    assert index.entries(store) == [night]
