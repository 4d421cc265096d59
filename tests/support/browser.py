"""Real Chromium, logged in to Airflow."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def browser_page(airflow, **settings):
    """Fails if a page of ours asks any other host for anything."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "This test needs Chromium on PATH."
    asked = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(base_url=airflow.url, **{"viewport": {"width": 1400, "height": 900}} | settings)
        page.set_default_timeout(60_000)
        page.on("request", lambda request: "/trinity-ops/" in request.frame.url and asked.append(request.url))
        page.goto("/")
        page.locator("input[name=username]").fill(airflow.user)
        page.locator("input[name=password]").fill(airflow.password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Benchmarks").wait_for()
        yield page
    assert all(url.startswith(airflow.url) for url in asked), asked
