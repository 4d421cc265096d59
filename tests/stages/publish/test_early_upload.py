import logging
import multiprocessing
import os
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.stages.publish.test_interruptions import CHANGES, Watched, assert_just_as_the_manual_says
from tests.support.nights import finished_run
from tests.support.proxy import proxy_to
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.config.site import Retention
from trinity_ops.stages.publish.early_upload import send_weights, uploading_weights
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store import index
from trinity_ops.store.backends import open_store
from trinity_ops.store.folder import FolderStore, MissingStore
from trinity_ops.store.retention import prune
from trinity_ops.store.stored_run import StoredRun

WEIGHTS = "model/model.safetensors"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("trinity_ops.store.upload.READ_BACK_BYTES", 2_000)
    monkeypatch.setattr("trinity_ops.store.known_digests.CLOCK_TICK_SECONDS", 0.02)
    run = finished_run(tmp_path / "runs", night=0)
    run.store = str(tmp_path / "store")
    run.save()
    return run


@pytest.fixture
def stored(run):
    (store := open_store(run.store)).check()
    return StoredRun(store, "countdown", run.id)


def send(run, store):
    send_weights(run, store, threading.Event())


def model_in(stored):
    return sorted(stored.store.list(stored.key("model")))


def change_but_keep_size_and_time(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"changed!")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_publish_neither_sends_nor_reads_what_was_sent_ahead(run, stored, monkeypatch):
    send(run, stored.store)
    assert index.entries(stored.store) == []
    for reader in ("store.upload.file_digest", "stages.publish.summarize.weights_digest"):
        monkeypatch.setattr(f"trinity_ops.{reader}", lambda path: pytest.fail(f"{path} was read"))
    publish(run, watched := Watched(stored.store))
    assert not [each for each in watched.done if each[0] in CHANGES and each[1].startswith(stored.key("model/"))]
    assert_just_as_the_manual_says(stored)


def test_weights_that_changed_since_are_noticed(run, stored):
    send(run, stored.store)
    change_but_keep_size_and_time(run.path / WEIGHTS)
    with pytest.raises(OpsError, match="are of other weights"):
        publish(run, stored.store)


def test_another_file_that_changed_since_is_sent_again(run, stored):
    (large := run.folder.model / "large.bin").write_bytes(bytes(5_000))
    send(run, stored.store)
    change_but_keep_size_and_time(large)
    publish(run, stored.store)
    assert stored.store.read(stored.key("model/large.bin")) == large.read_bytes()
    assert_just_as_the_manual_says(stored)


@pytest.mark.parametrize("has_lost_its_manifest", [False, True])
def test_a_published_run_is_left_alone(run, stored, has_lost_its_manifest):
    publish(run, stored.store)
    if has_lost_its_manifest:
        stored.store.delete(stored.key("manifest.json"))
    change_but_keep_size_and_time(run.path / WEIGHTS)
    send(run, watched := Watched(stored.store))
    assert not [each for each in watched.done if each[0] in CHANGES]


def test_no_store_is_made_on_a_mount_point(run, tmp_path):
    (tmp_path / "store").mkdir()
    with pytest.raises(MissingStore):
        send(run, open_store(run.store))
    assert not any((tmp_path / "store").iterdir())


def test_a_stop_leaves_no_half_of_a_file_in_a_folder(run, stored, monkeypatch, tmp_path):
    stop, upload = threading.Event(), FolderStore.upload
    monkeypatch.setattr(FolderStore, "upload", lambda *arguments: (stop.set(), upload(*arguments)))
    with pytest.raises(Transient, match="was stopped"):
        send_weights(run, stored.store, stop)
    assert not list((tmp_path / "store").glob("*/*/model/*"))


@pytest.mark.parametrize(("stage", "are_kept"), [("evaluate", False), ("publish", True)])
def test_a_broken_run_keeps_its_weights_only_for_a_retry_of_publish(run, stored, stage, are_kept):
    send(run, stored.store)
    record_outcome(stored, Failure(stage, "it failed"))
    assert [entry.status for entry in index.entries(stored.store)] == ["broken"]
    assert bool(model_in(stored)) == are_kept
    send(run, stored.store)
    assert "model.safetensors" in model_in(stored)
    publish(run, stored.store)
    assert_just_as_the_manual_says(stored)


@pytest.mark.parametrize("fate", ["no verdict", "broken", "lost its manifest", "is being copied in"])
def test_retention_removes_old_weights_of_a_run_that_never_had_a_result(run, stored, fate):
    def pruned(**how):
        return list(prune(stored.store, run.path.parent, Retention(weights=1), **how))

    send(run, stored.store)
    assert pruned() == []
    if fate == "broken":
        record_outcome(stored, Failure("publish", "it failed"))
    elif fate == "lost its manifest":
        publish(run, stored.store)
        stored.store.delete(stored.key("manifest.json"))
    stored.store.write(began := stored.key("_staging/began.txt"), (datetime.now(UTC) - timedelta(days=3)).isoformat())
    if fate == "is being copied in":
        stored.store.delete(began)
    is_ours = fate in ("no verdict", "broken")
    assert (stored.locate(WEIGHTS) in pruned(dry_run=True)) == is_ours and model_in(stored)
    pruned()
    assert bool(model_in(stored)) != is_ours


@pytest.mark.parametrize("lacks", ["a store", "weights"])
def test_nothing_starts_with_nothing_to_do(run, lacks):
    if lacks == "weights":
        shutil.rmtree(run.folder.model)
    else:
        run.store = None
    with uploading_weights(run):
        pass
    assert not (run.folder.logs / "upload.log").exists()


@pytest.mark.lengthy
def test_a_failure_is_only_a_warning(run, monkeypatch):
    warnings = []
    monkeypatch.setattr(logging.getLogger(send_weights.__module__), "warning", lambda _, error: warnings.append(error))
    with uploading_weights(run):
        wait_for(lambda: "Error" in (run.folder.logs / "upload.log").read_text())
        time.sleep(1)  # for its keeper to end
    assert "is left to publish: There is no store at" in str(*warnings).replace("Error: ", "")


@pytest.mark.stack
def test_leaving_the_block_aborts_a_stuck_upload_and_keeps_the_finished_files(run, seaweed, monkeypatch):
    (run.folder.model / "large.bin").write_bytes(bytes(20_000_000))
    run.store = f"s3://{seaweed.bucket}/ahead"
    run.save()
    stored = StoredRun(open_store(run.store, seaweed.client), "countdown", run.id)
    is_stuck, is_over = threading.Event(), threading.Event()

    def hold_parts(_, path):
        if "partNumber" in path:
            is_stuck.set()
            is_over.wait(60)
            return "refuse"
        return None

    def unfinished():
        return seaweed.client().list_multipart_uploads(Bucket=seaweed.bucket, Prefix="ahead/").get("Uploads", [])

    with proxy_to(int(seaweed.url.rpartition(":")[2])) as proxy:
        proxy.fate = hold_parts
        for name, value in (seaweed.environment | {"AWS_ENDPOINT_URL": proxy.url}).items():
            monkeypatch.setenv(name, value)
        with uploading_weights(run):
            wait_for(lambda: is_stuck.is_set() and len(model_in(stored)) == 3)
            assert unfinished()
            (forked := multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))).start()
            left = time.monotonic()
        forked.kill()
        forked.join()
        assert time.monotonic() - left < 5
        is_over.set()
    assert not unfinished()
    assert model_in(stored) == ["config.json", "model.safetensors", "tokenizer.json"]
    publish(run, stored.store)
    assert_just_as_the_manual_says(stored)
