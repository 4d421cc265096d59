"""The episode explorer in Chromium, through Airflow's real API server and its middleware."""

import fcntl

import pytest
from playwright.sync_api import expect

from tests.support.explored import HOSTILE, publish_explored
from tests.support.nights import run_id
from trinity_ops.episodes.cache import SMALL, TableCache

pytestmark = pytest.mark.stack


def test_from_a_report_to_a_transcript_its_task_and_every_flip(airflow_pages, page_of, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(airflow_pages.folder))
    store = airflow_pages.new_store()
    for night, solved in enumerate((90, 10)):
        publish_explored(store, tmp_path, night, solved=solved)
    page = page_of()
    page.goto("/")
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.get_by_role("link", name="Benchmarks").click()
    frame = page.frame_locator("iframe")
    frame.locator(f"a[href$='/runs/countdown/{run_id(1)}']").first.click()
    with (TableCache().folder / f"{SMALL}.lock").open("w") as lock:  # as if another process were at work
        fcntl.flock(lock, fcntl.LOCK_EX)
        frame.get_by_role("link", name="Episodes", exact=True).click()
        frame.get_by_text("The page reloads by itself").wait_for()
    expect(frame.get_by_role("heading", name="272 episodes match")).to_be_visible(timeout=60_000)

    frame.get_by_label("Search").fill("</PRE><img src=x")
    frame.get_by_label("Step", exact=True).fill("2..3")
    frame.get_by_label("Outcome").select_option("solved")
    frame.get_by_role("button", name="Filter").click()
    assert frame.locator("mark").inner_text() == "</pre><img src=x"
    frame.get_by_role("link", name="training:15").click()
    assert HOSTILE in frame.locator(".reply pre").text_content()
    assert frame.locator(".reference pre").text_content() == '{"numbers": [1, 7, 3], "target": 5}'
    assert frame.locator("main img").count() == 0

    frame.get_by_role("link", name="This task across steps and runs").click()
    frame.get_by_role("link", name="Add the newest other runs").click()
    expect(frame.get_by_text("36 episodes match")).to_be_visible(timeout=60_000)

    page.goto("/trinity-ops/runs/countdown/latest")
    page.get_by_role("link", name="All flipped tasks").click()
    expect(page.locator(".tasks a")).to_have_text([str(task) for task in range(10, 90)])
    page.locator(".tasks a").last.click()
    expect(page.locator(".card", has_text=f"trained:89 of countdown/{run_id(0)}")).to_contain_text("89 + 1")
    expect(page.locator(".card", has_text=f"trained:89 of countdown/{run_id(1)}")).to_contain_text("89 - 1")

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/trinity-ops/runs/countdown/{run_id(1)[-8:]}/episodes")
    assert page.evaluate("[...document.querySelectorAll('html, .card')].every(e => e.scrollWidth <= e.clientWidth)")
    assert dialogs == []
