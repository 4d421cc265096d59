"""The pages in Chromium, through Airflow's real API server and its middleware, under the FAB auth manager."""

import random
from itertools import count
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import log_in
from tests.support.histories import History, commit
from tests.support.loopback_server import QuietHandler, loopback_server
from tests.support.nights import SCRIPT, finished_run
from trinity_ops.records.digest import DIGEST_XCOM
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.s3 import CHUNK_BYTES
from trinity_ops.store.sources import Source
from trinity_ops.store.stored_run import StoredRun

pytestmark = pytest.mark.stack
expect.set_options(timeout=30_000)

HISTORY = "/trinity-ops/benchmarks/countdown"
LARGE = "model/large.bin"


@pytest.fixture
def history(airflow_pages, model):
    """Six healthy nights, and then two bad ones on another commit."""
    history = History(airflow_pages.new_store(), model, days_ago=8)
    history.add_healthy(code=commit("a"))
    history.add(0.3, code=commit("b")), history.add(0.3, code=commit("b"))
    return history


def test_a_link_leads_through_the_login_and_back(airflow_pages, page_of, history):
    link = f"{airflow_pages.url}/trinity-ops/compare?before={quote(str(history.entries[0]))}&after={history.entries[1]}"
    page = page_of(None)
    page.goto(link)
    log_in(page, "reader", airflow_pages.password)
    expect(page.get_by_role("heading", name="Two runs compared")).to_be_visible()
    assert page.url == link
    assert httpx.get(link).status_code == 401  # a program gets no login page


def test_an_ended_session_leads_through_the_login_and_back(airflow_pages, page_of, history):
    page, report = page_of(None), f"{airflow_pages.url}/trinity-ops/runs/{history.entries[-1]}"
    page.goto(report)
    log_in(page, "editor", airflow_pages.password)
    page.get_by_text("Accept a change").click()
    (token,) = (cookie for cookie in page.context.cookies() if cookie["name"] == "_token")
    httpx.get(f"{airflow_pages.url}/api/v2/auth/logout", cookies={"_token": token["value"]})  # revokes it

    def end_session():
        page.context.clear_cookies()
        page.context.add_cookies([token])

    end_session()
    page.get_by_label("Reason (required)").fill("too late")
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_text("Nothing was changed.")).to_be_visible()
    assert read_policy(history.store, "countdown").resets == []
    page.get_by_role("link", name="Log in").click()
    log_in(page, "editor", airflow_pages.password)
    page.wait_for_url(report)

    end_session()
    with page.expect_download() as download:
        page.get_by_role("link", name="summary.json").click()
    assert download.value.failure()  # and not the login page, under the file's name

    end_session()
    page.goto(report)
    log_in(page, "editor", airflow_pages.password)
    page.wait_for_url(report)


def test_a_change_is_accepted_and_pinned_inside_airflows_frame(page_of, history):
    page = page_of("admin")
    page.goto("/plugin/benchmarks")
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="countdown").click()
    frame.get_by_text("Pin the baseline").click()
    frame.get_by_role("button", name="Pin").click()
    expect(frame.locator("#baseline")).to_contain_text("It is pinned to 6 nights")
    frame.get_by_text("Accept a change").click()
    frame.get_by_label("Reason (required)").fill(SCRIPT)
    frame.get_by_role("button", name="Accept").click()
    expect(frame.locator("#baseline li").first).to_contain_text("admin accepted the change")
    expect(frame.locator("#baseline q")).to_have_text(SCRIPT)
    policy = read_policy(history.store, "countdown")
    assert (policy.pinned, policy.resets[0].since) == ([], history.entries[6].run)  # the first bad night


def test_a_form_on_another_port_cannot_act_with_the_users_cookie(airflow_pages, page_of, history):
    class OtherSite(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            fields = f'<input name=run value="{history.entries[-1].run}"><input name=reason value=forged>'
            form = f'<form method=post action="{airflow_pages.url}{HISTORY}/accept">{fields}<button>Go</button></form>'
            self.wfile.write(form.encode())

    page = page_of("editor")
    with loopback_server(OtherSite) as other:
        page.goto(other.url)
        with page.expect_response(f"**{HISTORY}/accept") as reply:
            page.get_by_role("button").click()
    assert reply.value.status == 403 and "_token=" in reply.value.request.all_headers()["cookie"]
    expect(page.get_by_text("did not come from Airflow's own pages")).to_be_visible()
    assert read_policy(history.store, "countdown").resets == []


def test_a_bisection_starts_once_and_only_if_its_dag_can_run(airflow_pages, page_of, history):
    admin, page = airflow_pages.api(), page_of("bisector")

    def start():
        page.goto(HISTORY)
        page.get_by_text("Find the commit").click()
        page.get_by_role("button", name="Start a bisection").click()

    admin.send("PATCH", "/dags/bisect", is_paused=True)
    start()
    expect(page.get_by_text("The DAG bisect is paused")).to_be_visible()
    admin.send("PATCH", "/dags/bisect", is_paused=False)
    for _ in range(2):
        start()
        expect(page.get_by_role("status")).to_contain_text("The bisection is under way")
    (run,) = admin.get("/dags/bisect/dagRuns")["dag_runs"]
    assert run["conf"] == {"benchmark": "countdown", "good": history.entries[5].run, "bad": history.entries[6].run}
    assert (run["triggering_user_name"], run["state"]) == ("bisector", "queued")


def test_rights_are_those_on_the_runs_own_dag(airflow_pages, history, model):
    other = History(history.store, model, days_ago=1, benchmark="gsm8k").add(0.77)
    first, *_, last = history.entries

    def statuses(user):
        http = airflow_pages.api(user).http
        replies = [
            http.get(f"/trinity-ops/runs/{last}"),
            http.post(f"{HISTORY}/pin", data={"run": first.run}),
            http.post(f"{HISTORY}/bisect", data={"good": last.run, "bad": first.run}),  # 400 once it is allowed
            http.get(f"/trinity-ops/runs/{other}/files/summary.json"),
            http.post("/trinity-ops/benchmarks/gsm8k/accept", data={"run": other.run, "reason": "mine"}),
        ]
        offered = [text in http.get(HISTORY).text for text in ("Accept a change", "Find the commit")]
        return [reply.status_code for reply in replies], offered, "gsm8k" in http.get("/trinity-ops/").text

    assert statuses("reader") == ([200, 403, 403, 403, 403], [False, False], False)
    assert read_policy(history.store, "countdown").pinned == []
    assert statuses("editor") == ([200, 303, 403, 403, 403], [True, False], False)
    assert statuses("bisector") == ([200, 303, 400, 403, 403], [True, True], False)
    assert statuses("admin") == ([200, 303, 400, 200, 303], [True, True], True)


def test_the_digest_shows_in_its_runs_tab(airflow_pages, history):
    admin, tab = airflow_pages.api(), "/trinity-ops/dag-run?dag_id=nightly_digest&run_id=morning"
    admin.send("POST", "/dags/nightly_digest/dagRuns", dag_run_id="morning", logical_date=None)
    assert "appears here when its task has run" in admin.http.get(tab).text
    xcoms = "/dags/nightly_digest/dagRuns/morning/taskInstances/digest/xcomEntries"
    admin.send("POST", xcoms, key=DIGEST_XCOM, value=f"countdown: broken: train failed: {SCRIPT}\ngsm8k: queued")
    text = admin.http.get(tab).text
    assert f'href="{HISTORY}"' in text and "train failed: &lt;script&gt;" in text and "<p>gsm8k: queued</p>" in text
    assert airflow_pages.api("editor").http.get(tab).status_code == 403


def test_the_form_marks_what_is_required_and_shows_no_null(airflow_pages, page_of):
    page = page_of("admin")
    page.goto("/dags/eval_checkpoint")
    page.get_by_role("button", name="Trigger").first.click()
    form = page.get_by_role("dialog")
    expect(form.locator("label", has_text="*")).to_have_text(["checkpoint *", "benchmarks *"])
    assert "(default)" in form.inner_text() and "null" not in form.inner_text()
    page.locator("[name=element_checkpoint]").fill("/shared/run")
    page.locator("[name=element_benchmarks]").fill("gsm8k, countdown")
    with page.expect_response(lambda reply: reply.request.method == "POST" and "dagRuns" in reply.url) as reply:
        form.get_by_role("button", name="Trigger").click()
    given = {name: value for name, value in reply.value.json()["conf"].items() if value}
    assert given == {"checkpoint": "/shared/run", "benchmarks": "gsm8k, countdown"}


def test_two_nights_on_different_pages_are_compared_on_a_phone(airflow_pages, page_of, model):
    history = History(airflow_pages.new_store(), model, days_ago=62)
    oldest, *_, newest = (history.add(score) for score in [0.6, *[0.5] * 59, 0.4])
    page = page_of("editor", viewport={"width": 375, "height": 700})
    page.goto(HISTORY)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator(".runs .text").first.bounding_box()["width"] > 280
    assert page.locator(".runs td").evaluate_all("cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)")
    page.get_by_label(f"before: {newest.run}").check()
    page.get_by_role("button", name="Older").click()
    page.get_by_label(f"after: {oldest.run}").check()
    page.get_by_role("button", name="Compare the two chosen").click()
    expect(page.get_by_role("row").filter(has_text="solved").first.locator("td")).to_have_text(
        ["solved", "60.0%", "40.0%"]
    )


class Download:
    """A published run with a file of several chunks, which the pages read through the proxy."""

    def __init__(self, airflow_pages, folder):
        self.airflow, self.data = airflow_pages, random.Random(0).randbytes(3 * CHUNK_BYTES + 1000)
        run = finished_run(folder, night=0)
        (run.path / LARGE).write_bytes(self.data)
        self.stored = StoredRun(airflow_pages.new_store(through_proxy=True), "countdown", run.id)
        publish(run, self.stored.store)
        self.url = f"/trinity-ops/runs/{self.stored}/files/{LARGE}"

    def cut_reads(self, is_cut):
        """`is_cut` gets the number of each request for the file. The first brings the reply's first chunk."""
        numbers = count()
        self.airflow.proxy.fate = lambda _, path: "cut the reply" if LARGE in path and is_cut(next(numbers)) else None

    def in_browser(self, page):
        page.goto(f"/trinity-ops/runs/{self.stored}")
        with page.expect_download() as download:
            page.get_by_role("link", name=LARGE).click()
        return download.value


@pytest.fixture
def download(airflow_pages, tmp_path):
    return Download(airflow_pages, tmp_path)


def test_a_download_has_its_length_and_ranges_and_is_not_gzipped(airflow_pages, download):
    http, data = airflow_pages.api().http, download.data
    reply = http.get(download.url)
    assert reply.content == data and int(reply.headers["content-length"]) == reply.num_bytes_downloaded == len(data)
    for first, last in ((0, 7), (5, 2 * CHUNK_BYTES), (CHUNK_BYTES + 1, "")):
        part = http.get(download.url, headers={"Range": f"bytes={first}-{last}"})
        assert part.status_code == 206 and part.content == data[first : last + 1 if last else None]


def test_a_download_that_s3_breaks_off_midway_fails_and_a_single_break_is_resumed(download, page_of):
    page = page_of("reader")
    download.cut_reads(lambda number: number >= 3)
    assert download.in_browser(page).failure()
    download.cut_reads(lambda number: number == 3)
    assert download.in_browser(page).path().read_bytes() == download.data


def test_a_download_that_fails_its_checksum_is_not_completed_by_resuming(download, page_of, tmp_path):
    (tmp_path / "damaged").write_bytes(bytes([download.data[0] ^ 1]) + download.data[1:])
    download.stored.store.upload(download.stored.key(LARGE), Source(tmp_path / "damaged"))
    assert download.in_browser(page_of("reader")).failure()
