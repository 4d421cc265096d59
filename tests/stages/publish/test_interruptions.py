"""A publish is cut off at each of its store operations in turn."""

import hashlib
import json
import shutil
import threading
from itertools import count

import pytest

from tests.support.nights import finished_run
from trinity_ops.base.errors import OpsError
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store import index
from trinity_ops.store.backends import open_store
from trinity_ops.store.download import download
from trinity_ops.store.stored_run import StoredRun

WEIGHTS, UNCHANGED = "model/model.safetensors", "model/unchanged.bin"
CHANGES = ("upload", "write", "move", "delete", "tidy")


class CutOff(BaseException):
    """Like Ctrl-C, nothing catches it."""


class Watched:
    """A store that notes its operations, and does none after the first `allowed` of those that are `counted`."""

    def __init__(self, store, allowed=10**6, counted=None):
        self.store, self.left, self.counted, self.done, self.lock = store, allowed, counted, [], threading.Lock()

    def __getattr__(self, name):
        def operation(*arguments):
            with self.lock:
                self.left -= not self.counted or name in self.counted
                if self.left < 0:
                    raise CutOff
            result = getattr(self.store, name)(*arguments)
            self.done.append((name, *arguments))
            return result

        return self.store.locate if name == "locate" else operation

    def weights_sent(self):
        return [
            each[2].path.name
            for each in self.done
            if each[0] == "upload" and each[2].path.suffix in (".safetensors", ".bin")
        ]


def score_of_whole_run(stored, out):
    """Return the run's score, "broken" or None, having checked each file and the listing."""
    listed = [(entry.status, entry.score) for entry in index.entries(stored.store)] if stored.manifest() else []
    if (summary := stored.summary()) is None:
        return None
    download(stored, out)
    if not summary.results:
        assert listed == [("broken", None)]
        return "broken"
    score = summary.results.trained.scores.last.solved.value
    assert listed == [("new", score)]
    assert (out / "logs/trinity.log").read_text() == f"{score}"
    assert (out / "model/dropped.json").exists() == (score == 0.5)
    return score


def assert_just_as_the_manual_says(stored):
    manifest = json.loads(stored.store.read(stored.key("manifest.json")))
    there = {name: stored.store.read(stored.key(name)) for name in stored.store.list(stored.key())}
    del there["manifest.json"]
    files = {name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in there.items()}
    assert manifest == {"format_version": 2, "files": files, "removed": {}}


@pytest.fixture
def versions(tmp_path, monkeypatch):
    """Two tries of one run. Their weights differ, and are as long."""
    monkeypatch.setattr("trinity_ops.store.upload.READ_BACK_BYTES", 2_000)
    old, new = (finished_run(tmp_path / f"try{solved}", 0, solved=solved, base=1, tasks=4) for solved in (2, 3))
    for run, score in ((old, 0.5), (new, 0.75)):
        (run.path / UNCHANGED).write_bytes(bytes(5_000))
        run.folder.trinity_log.write_text(f"{score}")
    (old.folder.model / "dropped.json").write_text("{}")
    weights = new.path / WEIGHTS
    weights.write_bytes(weights.read_bytes().replace(b'{"w": {', b'{"w":{ '))
    return old, new


def cut_off_at_each_operation(before, versions, new_store, out, counted=None):
    old, new = versions
    seen = set()
    for allowed in count():
        stored = StoredRun(store := new_store(allowed), "countdown", new.id)
        store.check()
        if before == "broken":
            record_outcome(stored, Failure("train", "out of memory"))
        elif before:
            publish(old, store)
        first, retry = Watched(store, allowed, counted), Watched(store)
        try:
            publish(new, first)
        except CutOff:
            seen.add(found := score_of_whole_run(stored, out / "cut"))
            assert found in (before, 0.75)
            if allowed % 2:  # the retry may come with or without a verdict before it
                publish(new, retry)
            elif found in (0.5, 0.75):
                with pytest.raises(OpsError, match="left as it was"):
                    record_outcome(stored, Failure("publish", "cut off"))
                assert score_of_whole_run(stored, out / "judged") == found
            else:
                record_outcome(stored, Failure("publish", "cut off"))
                assert score_of_whole_run(stored, out / "judged") == "broken"
            if not allowed % 2:
                publish(new, retry)
        assert score_of_whole_run(stored, out / "done") == 0.75
        assert_just_as_the_manual_says(stored)
        noted = {each[1] for each in first.done if each[0] == "write"}
        for name in (WEIGHTS, UNCHANGED):
            if stored.key(f"_staging/receipts/{name}.txt") in noted:
                assert name.removeprefix("model/") not in retry.weights_sent()
        if before == 0.5:
            assert not [each for each in first.done + retry.done if each[0] in CHANGES and UNCHANGED in each[1]]
        shutil.rmtree(out)
        if first.left >= 0:
            assert seen == {before, 0.75}
            return


@pytest.mark.lengthy
@pytest.mark.parametrize("before", [None, "broken", 0.5])
def test_in_a_folder(before, versions, tmp_path):
    cut_off_at_each_operation(before, versions, lambda number: open_store(f"{tmp_path}/{number}"), tmp_path / "out")


@pytest.mark.stack
@pytest.mark.slow
@pytest.mark.parametrize("before", [None, "broken", 0.5])
def test_in_a_bucket(before, versions, tmp_path, seaweed, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    from trinity_ops.store.s3_clients import default_s3_client

    client = default_s3_client()

    def new_store(number):
        return open_store(f"s3://{seaweed.bucket}/cut-{before}-{number}", lambda: client)

    cut_off_at_each_operation(before, versions, new_store, tmp_path / "out", CHANGES)


@pytest.mark.stack
def test_a_file_of_many_parts_is_replaced_within_the_bucket(tmp_path, seaweed):
    run, store = finished_run(tmp_path, 0), open_store(f"s3://{seaweed.bucket}/replaced", seaweed.client)
    for byte in (b"a", b"b"):
        (run.folder.model / "large.bin").write_bytes(byte * 20_000_000)
        publish(run, store)
    assert_just_as_the_manual_says(StoredRun(store, "countdown", run.id))
    assert store.read(f"countdown/{run.id}/model/large.bin").endswith(b"b")


def test_an_upload_from_another_copy_of_the_run_folder_is_not_taken_for_ones_own(versions, tmp_path):
    store = open_store(f"{tmp_path}/store")
    for run in (*versions, versions[0]):
        publish(run, store)
    assert_just_as_the_manual_says(StoredRun(store, "countdown", run.id))
    assert store.read(f"countdown/{run.id}/{WEIGHTS}") == (run.path / WEIGHTS).read_bytes()
