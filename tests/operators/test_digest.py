"""Every kind of line of the digest, with Airflow's answers scripted. tests/cli/embedded runs it in a real one."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, BaseNotifier, DagRunState

from tests.support.histories import History, commit, model_summary
from tests.support.nights import publish_night
from tests.support.studies import Lab
from trinity_ops.operators import DigestOperator
from trinity_ops.records.digest import DIGEST_XCOM
from trinity_ops.store.folder import FolderStore

DUE = f"scheduled__{datetime(datetime.now(UTC).year, 1, 1, tzinfo=UTC).isoformat()}"


class Airflow:
    """Answers as a task instance does about `bench_countdown`. Every other DAG is paused and has never run."""

    def __init__(self, state=None, tasks=None, said=None, paused=False, running=0):
        self.state, self.tasks, self.said, self.paused, self.running = state, tasks or {}, said, paused, running

    def get_dag(self, dag_id):
        return SimpleNamespace(is_paused=self.paused or dag_id != "bench_countdown")

    def get_dr_count(self, dag_id, run_ids=None, states=None):
        return dag_id == "bench_countdown" and (self.running if states else run_ids == [DUE] and bool(self.state))

    def get_dagrun_state(self, dag_id, run_id):
        return self.state

    def get_task_states(self, dag_id, run_ids):
        return {DUE: self.tasks}

    def xcom_push(self, key, value):
        self.pushed = {key: value}

    def xcom_pull(self, **_):
        return self.said and {"last": self.said}


@pytest.fixture
def digest(tmp_path, monkeypatch):
    (tmp_path / "store").mkdir()
    (tmp_path / "site.yaml").write_text(f"store: {tmp_path}/store\nbenchmarks: {{countdown: {{schedule: 0 0 1 1 *}}}}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(tmp_path / "site.yaml"))

    def run(airflow, **settings):
        operator = DigestOperator(task_id="digest", dag=DAG("digest", schedule=None), **settings)
        return operator.execute({"ti": airflow, "dag": operator.dag})

    return run


@pytest.mark.parametrize(
    ("airflow", "line"),
    [
        (Airflow(paused=True), "No benchmark is scheduled."),
        (Airflow(), "countdown: missed: no run started at"),
        (Airflow(running=1), "countdown: queued behind an earlier run"),
        (Airflow("queued"), "countdown: queued (due"),
        (Airflow("running", {"train": "scheduled"}), "countdown: queued for the training pool"),
        (Airflow("running", {"train": "deferred"}, "Waiting for the GPUs"), "countdown: queued: Waiting for the GPUs"),
        (Airflow("running", {"train": "deferred"}, "step 3/9\x1b"), "countdown: running train: step 3/9  (due"),
        (Airflow(DagRunState.SUCCESS), "countdown: broken: the run of"),
    ],
)
def test_a_run_with_no_verdict(digest, airflow, line):
    text = digest(airflow)
    assert text.startswith(line) and "DagRunState" not in text


def test_the_verdict_of_the_run_that_was_due_is_sent(digest, tmp_path):
    class Notifier(BaseNotifier):
        template_fields = ("text",)
        text = "Good morning. {{ digest }}"

        def notify(self, context):
            sent.append(self.text)

    sent, store = [], FolderStore(tmp_path / "store")
    publish_night(store, tmp_path / "runs", 0, {"dag_id": "bench_countdown", "run_id": DUE}, solved=61)
    publish_night(store, tmp_path / "runs", 1, {"dag_id": "bench_countdown", "run_id": "manual"}, solved=62)
    text = digest(Airflow("success"), notifiers=[Notifier()])
    assert text.startswith("countdown: new: solved 61.0%") and sent == [f"Good morning. {text}"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_summary(tmp_path_factory.mktemp("model"))


def test_a_benchmark_with_no_schedule_gives_its_latest_result(digest, tmp_path, model):
    history = History(FolderStore(tmp_path / "store"), model, days_ago=30, benchmark="alfworld")
    history.add(0.61, purpose="manual", code=commit("a"))
    history.add(0.62, purpose="experiment", dag_id="trial")
    history.add(0.63, purpose="manual", code=commit("b", is_sites_own=False))
    airflow = Airflow(paused=True)
    latest, since = (text := digest(airflow)).splitlines()
    assert latest.startswith("alfworld: new: solved 61.0%")
    assert latest.endswith("[trinity-rft aaaaaaaaaa] (stale: the latest result, 4 weeks old)")
    assert since.startswith("  since then (other code): new: solved 63.0%")
    assert airflow.pushed == {DIGEST_XCOM: text}


def test_a_missed_night_is_followed_by_the_latest_result(digest, tmp_path, model):
    History(FolderStore(tmp_path / "store"), model, days_ago=2).add_broken()
    missed, latest = digest(Airflow()).splitlines()
    assert missed.startswith("countdown: missed:")
    assert latest == "  broken: train failed: out of memory (the latest result, 2 days old)"


def test_the_tab_has_the_digest_even_if_sending_it_fails(digest):
    airflow = Airflow()
    with pytest.raises(ZeroDivisionError):
        digest(airflow, notifiers=[lambda _: 1 / 0])
    assert airflow.pushed[DIGEST_XCOM].startswith("countdown: missed")


def test_a_bad_night_lists_the_commits_since_the_last_healthy_one(digest, tmp_path):
    lab = Lab(tmp_path, commits=2)
    lab.night(0)
    lab.outcome = lambda commit, options: "train"
    lab.night(2)
    lines = digest(Airflow(paused=True)).splitlines()
    assert f"[my-envs {lab.commits[2][:10]}]" in lines[1]
    assert lines[-2:] == [f"    {lab.commits[number][:10]} Change {number}" for number in (2, 1)]
