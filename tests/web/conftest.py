from contextlib import ExitStack

import pytest

from tests.support.airflow_pages import airflow_with_pages
from tests.support.browser import chromium, watched_page
from tests.support.histories import model_summary
from tests.support.pages import pages_for
from trinity_ops.store.folder import FolderStore


@pytest.fixture(scope="session")
def airflow_pages(seaweed, tmp_path_factory):
    """One API server for all tests. Call its `new_store()`, and publish your runs there."""
    with airflow_with_pages(tmp_path_factory.mktemp("airflow"), seaweed) as pages:
        yield pages


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no other test could start an event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page_of(airflow_pages, browser):
    """Opens a browser's tab as that user, or logged out for None. It takes Playwright's settings for a page."""
    with ExitStack() as stack:

        def open_page(user="admin", **settings):
            page = stack.enter_context(watched_page(browser, airflow_pages.url, **settings))
            page.context.add_cookies([airflow_pages.cookie(user)] if user else [])
            return page

        yield open_page


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return model_summary(tmp_path_factory.mktemp("model"))


@pytest.fixture
def store(tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text(f"store: {tmp_path / 'store'}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(tmp_path / "site.yaml"))
    return FolderStore(tmp_path / "store")


@pytest.fixture
def client(store, monkeypatch):
    """The pages on `store` without Airflow, for a user who may edit `bench_countdown` and `mine`."""
    client = pages_for({"bench_countdown", "mine", "trial"}, monkeypatch, editable_dags={"bench_countdown", "mine"})
    client.headers["Sec-Fetch-Site"] = "same-origin"
    return client
