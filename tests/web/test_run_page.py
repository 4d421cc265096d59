"""A run's page and the list of running runs, with the rights of one DAG and with damaged files."""

import html
import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.live import configured_run, train, trained_run
from tests.support.nights import SCRIPT, run_id
from tests.support.pages import pages_for
from trinity_ops.config.code import Code, Commit
from trinity_ops.records.summary import Origin
from trinity_ops.stages.publish.live import LiveWriter
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.live import LiveRecord
from trinity_ops.store.stored_run import StoredRun

ORIGIN = {"dag_id": "bench_countdown", "run_id": "manual__1+00:00"}
TAB = "/dag-run?dag_id=bench_countdown&run_id=manual__1%2B00:00"
REWARD = "critic/score/mean"


class Site:
    def __init__(self, folder):
        self.folder, self.store = folder, FolderStore(folder / "store")
        self.store.check()

    def publish(self, night, origin=None, code=None, **settings):
        run = trained_run(self.folder, night, 5, {"others": 0}, tasks=10, solved=5, base=2, **settings)
        run.plan.code = code or {}
        publish(run, self.store, origin)
        return f"/runs/countdown/{run.id}"

    def start(self, night, origin=ORIGIN, **changes):
        """Leave the record of a job that has trained three steps."""
        run = configured_run(self.folder, night, self.store.locate(""), steps=5, tasks=10, solved=5, base=2)
        train(run.folder, range(1, 4), others=0)
        writer = LiveWriter(run, self.store, "train", origin)
        writer.start()
        writer.end("running")
        record = LiveRecord(self.store, "countdown", run.id)
        record.write_status(record.status().model_copy(update=changes))
        return record


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text(f"store: {tmp_path / 'store'}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(tmp_path / "site.yaml"))
    site = Site(tmp_path)
    site.get = pages_for({"bench_countdown"}, monkeypatch).get
    return site


def text_of(reply):
    assert reply.status_code == 200
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", "", reply.text)).split())


def data_of(page, part):
    return json.loads(re.search(f'<script type="application/json" class="{part}"[^>]*>(.*?)</script>', page)[1])


def test_the_band_is_of_the_runs_own_series_though_another_ran_since(site):
    nights = [site.publish(night) for night in range(2)]
    site.publish(2, lr=3e-4)
    site.start(3)
    rewards = [data_of(site.get(night).text, "run")["values"][REWARD] for night in nights]
    for page in (TAB, f"/runs/countdown/{run_id(3)}", "/"):
        reply = site.get(page)
        assert "train, step 3 of 5. About 6 min left." in text_of(reply)
        assert data_of(reply.text, "band")["low"][REWARD] == pytest.approx(list(map(min, *rewards)), rel=1e-4)
        assert data_of(reply.text, "run")["steps"] == [1, 2, 3]


def test_a_refresh_has_every_live_part_and_no_band(site):
    site.publish(0)
    site.start(1)
    for page in (TAB, "/"):
        first, refresh = site.get(page).text, site.get(page, headers={"X-Refresh": "1"}).text
        parts = re.findall(r'id="([^"]*)" data-live', first)
        assert len(parts) >= 2 and all(f'id="{part}"' in refresh for part in parts)
        assert data_of(first, "band")["low"] and not data_of(refresh, "band")["low"]


def test_a_running_run_is_seen_only_by_its_dags_readers(site):
    site.start(0, {"dag_id": "secret", "run_id": "one"})
    assert run_id(0) not in site.get("/").text
    assert site.get(f"/runs/countdown/{run_id(0)}").status_code == 404
    assert site.get("/dag-run?dag_id=secret&run_id=one").status_code == 403


def test_no_band_shows_the_nights_of_a_dag_with_other_readers(site):
    site.publish(0, {"dag_id": "secret", "run_id": "one"})
    page = site.publish(1, ORIGIN, purpose="manual")
    for reply in (site.get(page), site.get(f"{page}/files/report.html")):
        assert data_of(reply.text, "band")["low"] == {} and f"The baseline night {run_id(0)}" in text_of(reply)


def test_a_killed_job_is_silent_and_then_leaves_the_overview(site):
    site.start(0, updated=datetime.now(UTC) - timedelta(minutes=5))
    for page in (TAB, "/"):
        assert "silent Nothing has come from train for 5 min" in text_of(site.get(page))
        assert " left." not in text_of(site.get(page))
    site.start(0, updated=datetime.now(UTC) - timedelta(days=2))
    assert run_id(0) not in site.get("/").text and "Nothing has come" in text_of(site.get(TAB))


def test_the_link_to_a_mapped_tasks_log_has_its_index(site):
    stored = StoredRun(site.store, "countdown", run_id(0))
    record_outcome(stored, Failure("each.train", "It raised."), Origin(**ORIGIN, map_index=0))
    page = site.get(TAB).text
    assert '/runs/manual__1%2B00%3A00/tasks/each.train/mapped/0"' in page and '/runs/manual__1%2B00%3A00"' in page


def test_a_late_heartbeat_does_not_hide_the_verdict_and_a_rerun_does(site):
    site.publish(0)
    record = site.start(1)
    late = record.status()
    record_outcome(StoredRun(site.store, "countdown", run_id(1)), Failure("nightly.train", SCRIPT), Origin(**ORIGIN))
    record.write_status(late)
    reply = site.get(TAB)
    assert f"nightly.train failed: {SCRIPT}" in text_of(reply) and SCRIPT not in reply.text
    assert 'href="/dags/bench_countdown/runs/manual__1%2B00%3A00/tasks/nightly.train"' in reply.text
    assert data_of(reply.text, "run")["steps"] == [1, 2, 3] and data_of(reply.text, "band")["nights"] == 1
    site.start(1)
    assert "step 3 of 5" in text_of(site.get(TAB))


@pytest.mark.parametrize(
    ("night", "name"),
    [(2, "training/metrics.json"), (1, "training/metrics.json"), (1, "manifest.json")],
)
def test_a_damaged_side_file_is_named_and_the_report_stays(site, night, name):
    page = [site.publish(each) for each in range(3)][-1]
    site.store.write(f"countdown/{run_id(night)}/{name}", "{damaged")
    text = text_of(site.get(page))
    assert "Held-out scores" in text and re.search(f"Skipped.*{run_id(night)}/{name}", text)
    assert night == 2 or "of 1 baseline night" in text


@pytest.mark.parametrize("name", ["status.json", "metrics/0.json", "../../../countdown/baseline.json"])
def test_a_damaged_file_of_a_running_run_is_named_and_the_pages_stay(site, name):
    site.publish(0)
    site.store.write(site.start(1).key(name), '{"trainer": {"1": {"loss": "text"}}}')
    for page in (TAB, "/"):
        assert re.search(f"Skipped.*{name.rpartition('../')[2]}", text_of(site.get(page)))


def test_the_report_shows_the_code_under_test(site):
    commit = Commit(id="ab" * 20, subject=SCRIPT)
    code = {"trinity-rft": Code(git="g", ref="main", pinned=commit.id, history=[commit]), "vllm": Code(pinned="0.23.0")}
    reply = site.get(site.publish(0, code=code))
    assert "trinity-rft ababababab, vllm 0.23.0" in text_of(reply)
    assert f"ababababab {SCRIPT} main" in text_of(reply) and SCRIPT not in reply.text


def test_a_running_run_has_its_short_id_and_says_when_it_waits_for_the_pool(site):
    (site.folder / "site.yaml").write_text(f"store: {site.folder / 'store'}\ntraining_pool: gpus")
    site.start(3, stage="configure", state="finished")
    assert "for a slot in Airflow's pool gpus" in text_of(site.get(f"/runs/countdown/{run_id(3)[-8:]}"))
