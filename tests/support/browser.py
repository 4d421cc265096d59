"""Real Chromium, logged in to Airflow."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "This test needs Chromium on PATH."
    settings = {"executable_path": program, "args": ["--disable-gpu"]}  # an emulated GPU costs more than it saves
    with sync_playwright() as playwright, playwright.chromium.launch(**settings) as browser:
        yield browser


@contextmanager
def watched_page(browser, url, **settings):
    """Fails if a page of ours asks any other host for anything."""
    asked = []
    with browser.new_page(base_url=url, **{"viewport": {"width": 1400, "height": 900}} | settings) as page:
        page.set_default_timeout(180_000)
        page.on("request", lambda request: "/trinity-ops/" in request.frame.url and asked.append(request.url))
        yield page
    assert all(each.startswith(url) for each in asked), asked


def log_in(page, user, password):
    """Fill the login form of either auth manager, in a page or a frame."""
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(password)
    page.locator("input[name=password]").press("Enter")


@contextmanager
def browser_page(airflow, **settings):
    with chromium() as browser, watched_page(browser, airflow.url, **settings) as page:
        page.goto("/")
        log_in(page, airflow.user, airflow.password)
        page.get_by_role("link", name="Benchmarks").wait_for()
        yield page
