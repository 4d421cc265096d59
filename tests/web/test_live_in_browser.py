"""A run's pages in Chromium: live through Airflow's real API server, and the stored report with no server at all."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import browser_page, chromium, watched_page
from tests.support.command import eventually
from tests.support.live import configured_run, trained_run, training_job
from tests.support.lone_api_server import api_server
from tests.support.nights import SCRIPT
from trinity_ops.cluster.leases import GpuLease
from trinity_ops.records.summary import Origin
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.live import LiveRecord
from trinity_ops.store.stored_run import StoredRun

pytestmark = pytest.mark.stack

ORIGIN = {"dag_id": "bench_countdown", "run_id": "manual__2026-12-03T01:00:00+00:00"}
REWARD = '[data-metric="critic/score/mean"]'
DARK, LIGHT = "rgb(11, 17, 29)", "rgb(246, 248, 250)"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def airflow_pages(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("airflow")) as airflow:
        yield airflow


def hover_over(page, chart, share):
    """Move the mouse to a share of a chart's width, and return the step and the two readings that then show."""
    canvas, tooltips = (
        chart.locator("canvas").first,
        chart.locator("xpath=ancestor::body").locator(".bk-tooltip-content:visible"),
    )
    canvas.scroll_into_view_if_needed()

    def readings():
        box = canvas.bounding_box()
        page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2, steps=2)
        text = " ".join(tooltips.all_inner_texts())
        return re.search(r"step:\s+(\d+)\s+this run:\s+(\S+)\s+baseline:\s+(.+)", text)

    step, value, band = eventually(readings, 30, pause=0.1).groups()
    return int(step), value, band.strip()


def test_a_run_from_the_queue_to_its_broken_report(airflow_pages, tmp_path):
    airflow, store = airflow_pages, airflow_pages.store
    for night in range(2):
        publish(trained_run(tmp_path, night, 100, {"others": 0}), store)
    run = configured_run(tmp_path, 2, store.locate(""), steps=100, label=SCRIPT)
    airflow.send("POST", "/dags/bench_countdown/dagRuns", dag_run_id=ORIGIN["run_id"], logical_date=None)
    dag_run, record = f"/dags/bench_countdown/runs/{ORIGIN['run_id']}", LiveRecord(store, "countdown", run.id)
    (ahead := GpuLease(tmp_path / "ahead")).wait(8, lambda: 8)
    ahead._update(seconds=3600)

    with browser_page(airflow) as page:
        page.clock.install()
        page.goto(f"{dag_run}/plugin/benchmark")
        tab = page.frame_locator("iframe")
        expect(tab.get_by_text("has no job running")).to_be_visible()

        def within_one_refresh(is_written, text):
            eventually(lambda: (status := record.status()) and is_written(status), 60, pause=0.1)
            page.clock.fast_forward(15_000)
            expect(tab.locator("main")).to_contain_text(text)

        with training_job(run, ORIGIN, {"JUDGE_API_KEY": "sk-0123456789"}, collapses_at=30) as job:
            within_one_refresh(lambda status: status.state == "queued", "is waiting for the GPUs, behind 1 run.")
            expect(tab.get_by_role("heading", level=1)).to_have_text(f"countdown: {SCRIPT}")
            ahead.release()
            job.tell(20)
            # 80 steps of 9 s, and the 357 s that the last night took after training.
            within_one_refresh(lambda status: status.step == 20, "train, step 20 of 100. About 18 min left.")
            step, value, band = hover_over(page, tab.locator(REWARD), 0.7)
            assert step > 20 and value == "none" and " to " in band

            job.tell(90)
            within_one_refresh(lambda status: status.step == 90, "Entropy collapsed at step")
            page.mouse.move(0, 0)
            step, value, _ = hover_over(page, tab.locator(REWARD), 0.7)
            logged = record.metrics(record.status())[0].trainer[step]["critic/score/mean"]
            assert float(value) == pytest.approx(logged)

            expect(tab.locator("body")).to_have_css("background-color", LIGHT)
            page.get_by_role("button", name="User").click()
            page.get_by_role("menuitem", name="Appearance").click()
            page.get_by_role("menuitemradio", name="Dark").click()
            expect(tab.locator("body")).to_have_css("background-color", DARK)

            page.goto("/trinity-ops/")
            expect(page.locator("body")).to_have_css("background-color", DARK)
            expect(page.locator("main")).to_contain_text("train, step 90 of 100.")
            assert hover_over(page, page.locator(REWARD), 0.5)[1] != "none"

            job.tell(f"Its last words were sk-0123456789 and {SCRIPT}")
            eventually(lambda: "last words" in record.logs().get("trinity.log", ""), 30, pause=0.1)
            page.goto(f"{dag_run}/plugin/benchmark")
            expect(tab.get_by_text("step 90 of 100")).to_be_visible()
            job.kill()

        record_outcome(StoredRun(store, "countdown", run.id), Failure("train", "It was killed."), Origin(**ORIGIN))
        page.clock.fast_forward(15_000)
        expect(tab.locator("main")).to_contain_text("train failed: It was killed.")
        expect(tab.locator(f"{REWARD} canvas").first).to_be_visible()
        tab.locator("summary", has_text="trinity.log").click()
        expect(tab.get_by_text(f"Its last words were *** and {SCRIPT}")).to_be_visible()
        tab.get_by_role("link", name="The log of train in Airflow").click()
        expect(page).to_have_url(re.compile("/dags/bench_countdown/runs/manual__2026.*/tasks/train$"))
        expect(page.get_by_role("link", name="Rendered Templates")).to_be_visible()
        assert page.locator("iframe").count() == 0
    assert store.list("_live") == {}


def test_a_stored_report_opens_offline_and_gives_any_metric_on_hover(tmp_path):
    (store := FolderStore(tmp_path / "store")).check()
    runs = [trained_run(tmp_path, night, 1000) for night in range(3)]
    stored = [json.loads(run.folder.training_metrics.read_text())["trainer"] for run in runs]
    stored[2]["500"][f"</script>{SCRIPT}"] = float("nan")
    runs[2].folder.training_metrics.write_text(json.dumps({"trainer": stored[2]}))
    runs[2].weights["base"].step, runs[2].weights["trained"].step = 0, 1000
    report = [publish(run, store)["report"] for run in runs][-1]
    assert Path(report).stat().st_size < 4e6

    asked, complaints = [], []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(offline=True, color_scheme="dark", viewport={"width": 390, "height": 800})
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("dialog", complaints.append)
        page.goto(f"file://{report}")
        expect(page.locator("body")).to_have_css("background-color", DARK)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.get_by_label("Metrics to plot").fill("other/73")
        step, value, band = hover_over(page, page.locator('[data-metric="other/73"]'), 0.6)
        *nights, own = (run[str(step)]["other/73"] for run in stored)
        assert float(value) == own
        assert [float(edge) for edge in band.split(" to ")] == pytest.approx(sorted(nights), rel=1e-4)
        expect(page.locator(REWARD)).to_be_hidden()

        chart = page.locator('[data-metric="other/73"]')
        box = chart.locator("canvas").first.bounding_box()
        page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 15)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + box["height"] - 35, steps=4)
        page.mouse.up()
        eventually(lambda: hover_over(page, chart, 0.9)[0] < 400, 30, pause=0.1)
        chart.locator("canvas").first.dblclick(force=True)
        eventually(lambda: hover_over(page, chart, 0.9)[0] > 800, 30, pause=0.1)

        page.get_by_role("img", name="Solved, by training step").hover(position={"x": 5, "y": 5})
        expect(page.locator(".tip")).to_contain_text("step 0: 20.0%")

        page.get_by_label("Metrics to plot").fill("script")
        expect(page.get_by_role("heading", name=f"</script>{SCRIPT}")).to_be_visible()
        expect(page.get_by_text("It is nan at step 500.")).to_be_visible()
        assert asked == [f"file://{report}"] and complaints == []

        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
        assert page.evaluate("window.ran") is None


def test_a_link_leads_through_the_simple_login_and_back(airflow_pages):
    with chromium() as browser, watched_page(browser, airflow_pages.url) as page:
        page.goto("/trinity-ops/studies")
        page.locator("input[name=username]").fill(airflow_pages.user)
        page.locator("input[name=password]").fill(airflow_pages.password)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Experiments and bisections")).to_be_visible()
