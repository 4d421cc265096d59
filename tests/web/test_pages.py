"""The pages by themselves. tests/cli/embedded has them in a real Airflow."""

import pytest

from tests.support.nights import SCRIPT, publish_night, run_id
from tests.support.pages import pages_for
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.stored_run import StoredRun

OPEN, SECRET, LATER, BROKEN = (f"countdown/{run_id(night)}" for night in range(4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    store = FolderStore(folder / "store")
    publish_night(store, folder / "runs", 0)
    publish_night(store, folder / "runs", 1, {"dag_id": "secret", "run_id": "one"}, solved=77)
    publish_night(store, folder / "runs", 2, {"dag_id": "bench_countdown", "run_id": "manual__1+00:00"}, solved=45)
    record_outcome(StoredRun(store, "countdown", run_id(3)), Failure("train", SCRIPT))
    (folder / "site.yaml").write_text(f"store: {folder / 'store'}")
    return folder


@pytest.fixture
def get(folder, monkeypatch):
    monkeypatch.setenv("TRINITY_OPS_SITE", str(folder / "site.yaml"))
    return pages_for({"bench_countdown"}, monkeypatch).get


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("/", "train failed: &lt;script&gt;"),
        ("/benchmarks/countdown", "Compare the two chosen"),
        (f"/runs/{OPEN}", "model/model.safetensors"),
        (f"/runs/{LATER}", "45.0% ["),
        (f"/runs/{BROKEN}", "train failed"),
        (f"/compare?before={OPEN}&after={LATER}", "5 lost and 0 gained"),
        ("/dag-run?dag_id=bench_countdown&run_id=manual__1%2B00:00", run_id(2)),
        ("/dag-run?dag_id=bench_countdown&run_id=other", "has published no benchmark result"),
    ],
)
def test_each_page_shows_its_runs_as_text_and_no_other_dags(get, page, text):
    reply = get(page)
    assert reply.status_code == 200 and text in reply.text
    assert SCRIPT not in reply.text and "default-src 'none'" in reply.headers["content-security-policy"]
    assert "77.0%" not in reply.text and f"/runs/{SECRET}" not in reply.text


@pytest.mark.parametrize(
    ("page", "status"),
    [
        (f"/runs/{SECRET}", 403),
        (f"/runs/{SECRET}/files/summary.json", 403),
        (f"/compare?before={OPEN}&after={SECRET}", 403),
        ("/dag-run?dag_id=secret&run_id=one", 403),
        (f"/runs/{OPEN}/files/..%2F{run_id(1)}%2Fsummary.json", 404),
        (f"/compare?before={OPEN}&after=../{SECRET}", 404),
        (f"/runs/countdown/{run_id(9)}", 404),
        ("/compare", 400),
    ],
)
def test_what_is_refused(get, page, status):
    assert get(page).status_code == status


def test_a_run_quotes_no_run_of_another_dag(get):
    assert get(f"/runs/{LATER}/files/summary.json").json()["comparison"]["before"] == OPEN


def test_stored_html_is_only_a_download_and_a_damaged_file_is_not_served(get, folder):
    reply = get(f"/runs/{OPEN}/files/report.html")
    assert reply.content == (folder / "store" / OPEN / "report.html").read_bytes()
    assert reply.headers["content-disposition"].startswith("attachment")
    (folder / "store" / OPEN / "config.yaml").write_text("changed")
    assert "does not match the checksum" in get(f"/runs/{OPEN}/files/config.yaml").text
