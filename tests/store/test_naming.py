from datetime import UTC, datetime

import pytest

from tests.support.nights import publish_night, run_id
from trinity_ops.base.errors import OpsError
from trinity_ops.stages.configure.checkpoint import _published_run, check_name
from trinity_ops.store import index
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.run_entry import RunEntry


def entry(night, **fields):
    known = {"published": datetime.now(UTC), "status": "steady", "headline": "", "purpose": "nightly", "dag_id": "d"}
    return RunEntry(benchmark="countdown", run=run_id(night), **known | fields)


@pytest.mark.parametrize(
    "fields", [{"purpose": "experiment"}, {"purpose": "bisect"}, {"ran_other_code": True}, {"status": "broken"}]
)
def test_latest_is_the_sites_own_run(fields):
    known = [entry(0), entry(1, purpose="manual"), entry(2, **fields)]
    assert index.find(known, "countdown/latest") == index.find(known, "latest") == known[1]
    assert index.find(known, run_id(2)[-8:-3]) == known[2]
    with pytest.raises(OpsError, match=f"such as countdown/{run_id(2)}"):
        index.find(known[2:], "countdown/latest")


def test_a_checkpoint_may_be_any_name_of_a_run_and_a_hub_name_stays_one(tmp_path):
    store, short = tmp_path / "store", run_id(0)[-8:]
    publish_night(FolderStore(store), tmp_path / "runs", 0)
    for name in (short, short[:6], f"countdown/{short}", "latest", f"{store}/countdown/latest"):
        check_name(name)
        assert _published_run(name, str(store)).run == run_id(0)
    for name in ("Qwen/Qwen2.5-7B", "someone/350b", "gpt2", str(tmp_path / "runs" / run_id(0))):
        assert _published_run(name, str(store)) is None
