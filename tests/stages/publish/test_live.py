"""The live record: what a job writes, what it costs, and what a broken run keeps of it."""

import json
import logging
import math
import random
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import DATA, eventually
from tests.support.live import configured_run, step_metrics, train, training_job
from tests.support.nights import finished_run, publish_night
from trinity_ops.base.errors import Transient
from trinity_ops.cluster.leases import WAITING
from trinity_ops.config.code import Code
from trinity_ops.config.run_plan import RunTags
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.stages.analyze.tally import SAME_REWARD, analyze_dump
from trinity_ops.stages.publish import live, live_logs
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store import index
from trinity_ops.store.backends import open_store
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.live import LiveRecord, in_chunks
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.trinity_adapter.dumps import read_json_lines
from trinity_ops.trinity_adapter.metrics_log import MetricsLog
from trinity_ops.trinity_adapter.reward_spreads import RewardSpreads

ORIGIN = {"dag_id": "bench_countdown", "run_id": "one"}
SECRET = "sk-0123456789"


class CountingStore(FolderStore):
    def __init__(self, root):
        super().__init__(root)
        self.written, self.before_writing = [], lambda: None

    def write(self, key, text):
        self.before_writing()
        super().write(key, text)
        self.written.append((key.split("/", 3)[-1], len(text)))


@pytest.fixture
def store(tmp_path):
    (store := CountingStore(tmp_path / "store")).check()
    return store


@pytest.fixture
def run(store, tmp_path):
    return configured_run(tmp_path, 1, store.locate(""))


@pytest.fixture
def record(store, run):
    return LiveRecord(store, "countdown", run.id)


@pytest.fixture
def job(store, run, monkeypatch):
    monkeypatch.setattr(live, "HEARTBEAT_SECONDS", 0.01)

    @contextmanager
    def running(stage="train"):
        writer = live.LiveWriter(run, store, stage, ORIGIN)
        writer.start()
        try:
            yield writer
        finally:
            writer.end("finished")

    return running


def say(writer, line):
    writer.handle(logging.makeLogRecord({"msg": line, "levelno": logging.INFO}))


def status_once(record, holds):
    return eventually(lambda: (status := record.status()) and holds(status) and status, 30, pause=0.01)


def test_the_queue_the_step_and_the_time_left(job, run, record):
    with job() as writer:
        say(writer, f"{WAITING}, behind one, two")
        queued = status_once(record, lambda status: status.state == "queued")
        assert queued.runs_ahead == 2 and queued.seconds_left({"train": 9000, "merge": 50}, queued.updated) == 9050
        say(writer, "Starting Trinity \ud83d")
        train(run.folder, range(1, 101), others=0)
        status = status_once(record, lambda status: status.step == 100)
    assert (status.state, status.runs_ahead, status.said) == ("running", None, "Starting Trinity")
    assert status.training_seconds_left() == 900 * 9
    assert status.seconds_left({"configure": 20, "train": 1, "evaluate": 300}, status.updated) == 900 * 9 + 300
    assert status.seconds_left({}, status.updated) is None
    assert status.state_at(status.updated + timedelta(minutes=3)) == "silent"
    assert record.status().state_at(status.updated + timedelta(minutes=3)) == "finished"


def test_a_long_run_sends_only_its_last_steps_and_the_next_job_sends_none(job, run, record, store):
    train(run.folder, range(1, 1000))
    run.folder.trinity_log.write_text("a line of the log\n" * 20_000)
    with job():
        eventually(record.log_names, 30, pause=0.01)
        store.written.clear()
        train(run.folder, range(1000, 1001))
        with run.folder.trinity_log.open("a") as file:
            file.write("one more\n")
        status_once(record, lambda status: status.step == 1000)
        eventually(lambda: "one more" in record.logs()["trinity.log"], 30, pause=0.01)
        sent = [each for each in store.written if each[0] != "status.json"]
    assert sorted(name for name, _ in sent) == ["logs/trinity.log", "metrics/1000.json"]
    assert sum(size for _, size in sent) < 80_000
    store.written.clear()
    with job("merge"):
        pass
    assert {name for name, _ in store.written} == {"status.json"}
    assert record.logs()["trinity.log"] == run.folder.trinity_log.read_text()
    assert record.metrics(record.status()) == (MetricsLog(run.folder.metrics_log).read(), [])


def test_a_resume_takes_back_the_steps_and_the_diagnoses_after_its_checkpoint(job, run, record):
    log = MetricsLog(run.folder.metrics_log)
    train(run.folder, range(1, 161), collapses_at=70, others=0)
    with job():
        assert [each.kind for each in status_once(record, lambda s: s.step == 160).diagnoses] == ["entropy collapse"]
        log.replace_with(TrainingMetrics({step: values for step, values in log.read().trainer.items() if step <= 60}))
        status = status_once(record, lambda status: status.step == 60)
    assert status.diagnoses == [] and max(record.metrics(status)[0].trainer) == 60


def test_learning_that_stops_is_told_at_once_and_kept_by_the_later_stages(job, run, record):
    rows = (
        {"eid": {"batch": step, "task": task, "run": sample}, "reward": 1.0 if step > 3 else sample}
        for step in range(1, 7)
        for task in range(4)
        for sample in range(2)
    )
    train(run.folder, range(1, 7), others=0)
    run.folder.training_episodes.write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"eid": {"bat')
    for stage in ("train", "evaluate"):
        with job(stage):
            pass
        (found,) = record.status().diagnoses
        assert found.text.startswith("Learning stopped at step 4: from then on, 12 of 12 groups")


def test_the_spreads_are_those_of_the_final_analysis_however_the_file_arrives(tmp_path):
    recorded, dump = DATA / "rollouts/trinity.jsonl", tmp_path / "episodes.jsonl"
    spreads, data, chance = RewardSpreads(dump), recorded.read_bytes(), random.Random(0)
    cuts = [0, *sorted(chance.sample(range(len(data)), 20)), len(data)]
    for start, end in pairwise(cuts):
        with dump.open("ab") as file:
            file.write(data[start:end])
        found = spreads.read()
    trend = analyze_dump(read_json_lines(recorded, None)).trend
    expected = {step.step: (step.groups.count, step.groups.no_reward_spread) for step in trend if step.groups}
    assert expected and expected == {step: (len(s), sum(x <= SAME_REWARD for x in s)) for step, s in found.items()}


@given(
    st.dictionaries(st.integers(0, 400), st.dictionaries(st.text(max_size=3), st.floats(allow_nan=False), max_size=2))
)
def test_chunks_hold_every_step_once(by_step):
    chunks = [TrainingMetrics.parse(c.to_json().encode(), "") for c in in_chunks(TrainingMetrics(by_step)).values()]
    assert sorted(pair for chunk in chunks for pair in chunk.trainer.items()) == sorted(by_step.items())


@pytest.mark.parametrize("error", [Transient("S3 is down"), OSError(28, "No space left"), RuntimeError("a bug")])
def test_a_store_that_fails_costs_one_warning_and_is_caught_up_with(job, run, record, store, caplog, error):
    tries = []

    def fail():
        tries.append(1)
        raise error

    store.before_writing = fail
    train(run.folder, range(1, 61), others=0)
    with job():
        eventually(lambda: len(tries) > 6, 30, pause=0.01)
        store.before_writing = lambda: None
    assert len(record.metrics(record.status())[0].trainer) == 60
    assert caplog.text.count("its live page may be behind") == 1


def test_a_store_that_hangs_does_not_hold_the_job(job, store, monkeypatch):
    monkeypatch.setattr(live, "LAST_WRITE_SECONDS", 0.05)
    over = threading.Event()
    store.before_writing = lambda: over.wait(20)
    started = time.monotonic()
    with job() as writer:
        say(writer, "step 1")
    assert time.monotonic() - started < 10
    over.set()


def test_nothing_is_written_to_a_share_that_is_not_mounted(job, store, tmp_path):
    (tmp_path / "store/.trinity-ops-store").unlink()
    with job():
        pass
    assert store.written == []


def test_no_part_of_a_secret_is_sent_wherever_a_log_is_cut(job, run, record, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", SECRET)
    monkeypatch.setattr(live_logs, "RUNNING_BYTES", 100)
    monkeypatch.setattr(live_logs, "_LONGEST_SECRET", 50)
    for padding in range(len(SECRET) + 1):
        run.folder.trinity_log.write_text(f"{SECRET}\n" * 50 + "." * padding + f"\n{SECRET[:9]}")
        assert set(live_logs.masked_tail(run.folder.trinity_log, is_whole=False).partition("\n")[2]) <= set("*.\n")
    with job() as writer:
        writer.end("failed", f"refused {SECRET}")
    assert record.status().said == "refused ***" and SECRET not in record.logs()["trinity.log"]


def test_a_broken_run_keeps_its_curves_logs_and_diagnoses_when_it_is_recorded_again(job, run, store):
    train(run.folder, range(1, 121), collapses_at=40, others=0)
    MetricsLog(run.folder.metrics_log).append("trainer", 121, {"actor/grad_norm": math.nan})
    with job() as writer:
        writer.end("failed", "out of memory")
    stored = StoredRun(store, "countdown", run.id)
    for _ in range(2):
        summary = record_outcome(stored, Failure("train", "out of memory"))
        manifest = stored.manifest()
        assert [each.kind for each in summary.verdict.diagnoses] == ["entropy collapse", "gradient blow-up"]
        assert stored.training_metrics(manifest).to_json() == MetricsLog(run.folder.metrics_log).read().to_json()
        assert stored.read("logs/trinity.log", manifest) == b"a log\n"
        assert store.list("_live") == {}
    store.written.clear()
    assert [entry.status for entry in index.entries(store)] == ["broken"]
    assert store.written == []  # the index still knows it for a broken record, and is not made anew


def test_recording_a_broken_run_reads_the_history_once(job, run, store, monkeypatch):
    train(run.folder, range(1, 3))
    with job() as writer:
        writer.end("failed", "out of memory")
    reads, entries = [], index.entries
    monkeypatch.setattr(index, "entries", lambda store: reads.append(store) or entries(store))
    tags = RunTags(code={"vllm": Code(ref="1.0", pinned="1.0")})
    record_outcome(StoredRun(store, "countdown", run.id), Failure("train", "out of memory"), tags=tags)
    assert len(reads) == 1


@pytest.mark.parametrize(("damaged", "kept"), [("status.json", None), ("metrics/0.json", 11)])
def test_a_damaged_live_record_does_not_cost_the_broken_record(job, run, record, store, damaged, kept, caplog):
    train(run.folder, range(1, 61), others=0)
    with job():
        pass
    store.write(record.key(damaged), '{"trainer": {"1": ')
    stored = StoredRun(store, "countdown", run.id)
    assert record_outcome(stored, Failure("train", "killed")).verdict.status == "broken"
    metrics = stored.training_metrics(stored.manifest())
    assert (metrics and len(metrics.trainer)) == kept
    assert "logs/trinity.log" in stored.manifest().files and damaged in caplog.text


def test_publishing_removes_its_own_record_and_abandoned_ones_and_no_other(job, run, record, store, tmp_path):
    with job():
        pass
    status, now = record.status(), datetime.now(UTC)
    for name, days in (("20200101-000000-aaaaaaaa", 31), ("20200101-000000-bbbbbbbb", 1)):
        LiveRecord(store, "gsm8k", name).write_status(status.model_copy(update={"updated": now - timedelta(days)}))
    with job("publish") as writer:
        publish(finished_run(tmp_path, 1), store)
        writer.end("finished", is_published=True)
    assert list(store.list("_live")) == ["gsm8k/20200101-000000-bbbbbbbb/status.json"]


def test_a_running_run_knows_the_series_that_it_will_be_published_in(job, record, store, tmp_path):
    with job():
        pass
    known, results = record.status(), publish_night(store, tmp_path, 0).summary().results
    assert known.series_parts.keys() == {"profile", "settings", "data"} and known.base_model == results.source
    assert known.series_parts.items() <= results.comparison_parts.items()


@pytest.mark.stack
def test_a_job_that_is_killed_outright_leaves_its_curves_and_logs_in_s3(seaweed, tmp_path, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    url = f"s3://{seaweed.bucket}/live"
    store, run = open_store(url), configured_run(tmp_path, 0, url)
    record, stored = LiveRecord(store, "countdown", run.id), StoredRun(store, "countdown", run.id)
    with training_job(run, ORIGIN) as process:
        process.tell(120)
        status_once(record, lambda status: status.step == 120)
        process.tell(f"the key is {seaweed.secret}")
        eventually(lambda: "the key is ***" in record.logs().get("trinity.log", ""), 30, pause=0.1)
        process.kill()
    record_outcome(stored, Failure("train", "killed"))
    manifest = stored.manifest()
    assert stored.training_metrics(manifest).trainer[120].keys() == step_metrics(120, random.Random()).keys()
    assert b"step 120" in stored.read("logs/train.log", manifest) and store.list("_live") == {}
