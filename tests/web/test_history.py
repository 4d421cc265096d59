"""The overview and the history: which runs they show first, and how they mark them."""

import re

import pytest

from tests.support.histories import History, commit
from tests.support.nights import publish_night, run_id

HISTORY = "/benchmarks/countdown"


def dots(page, chart=None):
    """Return the class of each dot that has one, in a chart or in the overview's trends."""
    text = page.partition(f'aria-label="{chart}')[2].partition("</svg></div>")[0] if chart else page
    return re.findall(r'<a class="(\w+)" href', text)


def cards(client):
    return re.findall(r'<div class="card verdict ([a-z ]*?) *">', client.get("/").text)


@pytest.fixture
def history(store, model):
    history = History(store, model, days_ago=8)
    history.add_healthy(code=commit("a"))
    return history


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("manual", {"purpose": "manual", "lr": 1e-5}),
        ("manual", {"purpose": "manual", "dag_id": "mine"}),
        ("experiment", {"purpose": "experiment", "dag_id": "trial"}),
        ("experiment", {"purpose": "experiment"}),
        ("bisection", {"purpose": "bisect"}),
        ("other code", {"purpose": "manual", "code": commit("c", is_sites_own=False)}),
        ("manual", None),
    ],
    ids=str,
)
def test_no_later_run_replaces_a_nights_regression(client, history, kind, settings):
    night = history.add(0.3, code=commit("b"))
    later = history.add(**settings) if settings else history.add_broken("manual")
    overview, page = client.get("/").text, client.get(HISTORY).text
    assert cards(client) == ["regressed"] and f"({kind}) is {later.status}" in overview
    assert dots(overview) == dots(page, "Solved") == [*["new"] * 5, "steady", "regressed"]
    nights, others = page.partition('<form id="runs"')[2].split("Other runs")
    assert night.run in nights and later.run not in nights and later.run in others and f">{kind}<" in others
    assert "trinity-rft bbbbbbbbbb" in overview and "trinity-rft aaaaaaaaaa" in nights


def test_a_large_experiment_pushes_no_night_off_the_page(client, history, monkeypatch):
    monkeypatch.setattr("trinity_ops.web.history.PAGE_RUNS", 6)
    trials = [history.add(purpose="experiment") for _ in range(10)]
    page = client.get(HISTORY).text
    assert len(dots(page, "Solved")) == 6 and "2 more are under" in page and trials[0].run not in page
    assert trials[0].run in client.get(f"{HISTORY}?series=all&page=1").text


def test_another_series_can_be_chosen(client, history):
    history.add(0.7, purpose="manual", lr=1e-5)
    choices = re.findall(r'<option value="(\w+)" \w*>(.*?) \(', client.get(HISTORY).text)
    assert [name for _, name in choices] == ["Nightly", "lr=1e-05", "All runs"]
    assert dots(client.get(f"{HISTORY}?series={choices[1][0]}").text, "Solved") == ["new"]
    assert [client.get(f"{HISTORY}?{query}").status_code for query in ("series=x", "page=9", "page=x")] == [
        404,
        404,
        400,
    ]


def test_a_broken_night_shows_with_the_trend_before_it(client, history):
    history.add_broken()
    assert cards(client) == ["broken"] and len(dots(client.get("/").text)) == 6


def test_a_manual_run_does_not_hide_that_every_night_broke(client, store, model):
    history = History(store, model, days_ago=2)
    history.add_broken(), history.add(purpose="manual")
    assert cards(client) == ["broken"]


def test_each_dag_that_schedules_a_benchmark_has_a_card(client, history):
    history.add(0.3), history.add(lr=1e-5, dag_id="mine")
    assert cards(client) == ["regressed", "new"]


def test_a_benchmark_with_only_experiments_has_no_verdict(client, store, model):
    run = History(store, model, days_ago=1).add(purpose="experiment")
    assert cards(client) == [] and run.run in client.get("/").text and run.run in client.get(HISTORY).text


def test_an_old_result_says_so(client, store, model):
    History(store, model, days_ago=27).add_healthy()
    assert cards(client) == ["steady stale"]
    assert "3 weeks old" in client.get("/").text and "3 weeks old" in client.get(HISTORY).text


def test_a_speed_regression_marks_only_its_own_chart(client, history):
    assert history.add(speed=500).status == "regressed"
    page = client.get(HISTORY).text
    last = [dots(page, chart)[-1] for chart in ("Solved", "Training throughput", "Serving speed")]
    assert last == ["steady", "regressed", "steady"] and dots(client.get("/").text)[-1] == "steady"


def test_the_later_run_is_after_whichever_way_they_are_chosen(client, history):
    earlier, later = history.entries[0], history.add(0.3)
    reversed_choice = f"/compare?before={later}&after={earlier}"
    assert "<td>50.0%</td><td>30.0%</td>" in client.get(reversed_choice).text
    swapped = client.get(f"{reversed_choice}&keep_order=True").text
    assert "<td>30.0%</td><td>50.0%</td>" in swapped and "reverse order" in swapped


@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_side_file_costs_only_its_part_of_a_page(client, store, tmp_path, is_missing):
    first, second = (publish_night(store, tmp_path / "runs", night, solved=5, base=40) for night in range(2))
    pages = {
        "countdown/baseline.json": [("/", "5.0%"), (HISTORY, run_id(0))],
        second.key("training/metrics.json"): [(f"/runs/{second}", "Downloads")],
        first.key("evaluation/trained.jsonl"): [(f"/compare?before={first}&after={second}", "<td>5.0%</td>")],
    }
    for key, expected in pages.items():
        store.delete(key) if is_missing and "baseline" not in key else store.write(key, "{")
        for page, text in expected:
            reply = client.get(page)
            assert reply.status_code == 200 and text in reply.text
            assert re.search(f"Skipped.*{key}", reply.text)
