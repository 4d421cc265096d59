import html
import re
import tempfile
import threading

import pytest

from tests.support.command import eventually
from tests.support.explored import publish_explored
from tests.support.nights import run_id
from tests.support.pages import pages_for
from trinity_ops.base.errors import Transient
from trinity_ops.episodes.published import EpisodeFile
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.web import explorer

BEFORE, AFTER, SECRET, BROKEN = (f"countdown/{run_id(night)}" for night in range(4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explorer")
    store = FolderStore(folder / "store")
    publish_explored(store, folder / "runs", 0, solved=90)
    publish_explored(store, folder / "runs", 1, solved=10)
    publish_explored(store, folder / "runs", 2, {"dag_id": "secret", "run_id": "one"})
    record_outcome(StoredRun(store, "countdown", run_id(3)), Failure("train", "no memory"))
    (folder / "site.yaml").write_text(f"store: {folder / 'store'}")
    return folder


@pytest.fixture
def get(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TRINITY_OPS_SITE", str(folder / "site.yaml"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(explorer, "WAIT_SECONDS", 60)
    return pages_for({"bench_countdown"}, monkeypatch).get


def links(reply, pattern):
    return [html.unescape(link) for link in re.findall(rf'href="([^"]*{pattern}[^"]*)"', reply.text)]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (f"/runs/{AFTER}/episodes?search=<IMG+src&step=&outcome=", "<mark>&lt;img src</mark>"),
        (f'/runs/{AFTER}/episodes?search="><img+src>&task="><img+src>', "No episode matches"),
        (f"/runs/{AFTER}/episodes?page=999", "Page 6 of 6"),
        (f"/runs/{AFTER}/episode?name=training:15", "&lt;/pre&gt;&lt;img src=x onerror=alert(1)&gt; [red]{{ 7*7 }}"),
        (f"/runs/{AFTER}/episode?name=trained:7", "7 plus one"),
        (f"/runs/{AFTER}/task?dump=training&set=train&task=1", "18 episodes match; 12 solved"),
        (f"/runs/{AFTER}/task?set=test&task=<img+src>", "Task &lt;img src&gt; of test"),
        (f"/runs/{AFTER}/task?set=test&task=50&recent=10", "4 episodes match; 1 solved"),
        ("/runs/countdown/latest/episodes", f"Episodes of {AFTER}"),
        (f"/runs/countdown/{BEFORE[-8:-2]}", f"countdown {run_id(0)}"),
        (f"/compare?before={BEFORE[-8:]}&after=countdown/latest", "80 lost and 0 gained"),
    ],
)
def test_each_page_shows_text_as_text_and_no_other_dags_run(get, page, text):
    reply = get(page)
    assert reply.status_code == 200 and text in reply.text
    assert "<img" not in reply.text and "<script>alert" not in reply.text and run_id(2) not in reply.text


@pytest.mark.parametrize(
    ("page", "status"),
    [
        (f"/runs/{SECRET}/episodes", 403),
        (f"/runs/{SECRET}/episode?name=trained:1", 403),
        (f"/runs/{SECRET}/task?set=test&task=1", 403),
        (f"/runs/{AFTER}/task?set=test&task=1&with={SECRET}", 403),
        (f"/flips?before={SECRET}&after={AFTER}", 403),
        (f"/runs/countdown/{SECRET[-8:]}/episodes", 404),
        (f"/runs/{BROKEN}/episodes", 404),
        (f"/runs/{AFTER}/episode?name=trained:100", 404),
        (f"/runs/{AFTER}/episode", 404),
        (f"/runs/{AFTER}/task?set=test", 400),
        (f"/runs/{AFTER}/task?set=test&task=1&recent=31", 400),
        (f"/runs/{AFTER}/episodes?page=-1", 400),
        (f"/runs/{AFTER}/episodes?colour=red", 400),
        ("/flips", 400),
    ],
)
def test_what_is_refused(get, page, status):
    assert get(page).status_code == status


def test_a_bad_filter_is_explained_in_the_form_that_keeps_it(get):
    reply = get(f"/runs/{AFTER}/episodes?step=3-5&search=kept")
    assert "a range such as 10..20" in reply.text and 'value="3-5"' in reply.text and 'value="kept"' in reply.text


def test_the_pages_of_a_filter_hold_each_match_once(get):
    first = get(f"/runs/{AFTER}/episodes?dump=trained&outcome=failed")
    second = get(f"/runs/{AFTER}/episodes{links(first, 'page=1')[0]}")
    names = [link.rpartition("%3A")[2] for reply in (first, second) for link in links(reply, r"episode\?name")]
    assert names == [str(task) for task in range(10, 100)]


def test_every_flipped_task_leads_to_both_runs_transcripts(get):
    (flips,) = links(get(f"/runs/{AFTER}"), "/flips")
    tasks = links(get(flips), r"/task\?")
    assert len(tasks) == 80
    text = get(tasks[-1]).text
    assert f"trained:89</a> of {BEFORE}" in text and f"trained:89</a> of {AFTER}" in text


def test_a_slow_first_opening_shows_a_page_that_reloads_and_a_failure_is_told_and_retried(get, monkeypatch):
    may_go_on, failures, download = threading.Event(), [Transient("The bucket is away.")], EpisodeFile.download

    def slowly(file, target):
        may_go_on.wait(60)
        if failures:
            raise failures.pop()
        return download(file, target)

    monkeypatch.setattr(EpisodeFile, "download", slowly)
    monkeypatch.setattr(explorer, "WAIT_SECONDS", 0.01)
    page = f"/runs/{AFTER}/episodes"
    assert (get(page).status_code, get(page).headers["refresh"]) == (202, "1")
    may_go_on.set()
    eventually(lambda: "The bucket is away." in get(page).text, 30, 0.02)
    eventually(lambda: "272 episodes match" in get(page).text, 30, 0.02)


def test_flips_in_reverse_order_say_so(get):
    assert "reverse order" in get(f"/flips?before={AFTER}&after={BEFORE}").text
    assert "reverse order" not in get(f"/flips?before={BEFORE}&after={AFTER}").text
