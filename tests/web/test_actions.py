"""What the actions record and refuse. test_in_airflow.py has them in a browser."""

import getpass
import re

import pytest

from tests.support.command import trinity_ops
from tests.support.histories import History, commit
from trinity_ops.store.baseline_policy import BaselinePolicy, read_policy

HISTORY = "/benchmarks/countdown"


@pytest.fixture
def history(store, model):
    history = History(store, model, days_ago=8)
    history.add_healthy()
    history.add(0.3), history.add(0.3)
    return history


def below_the_start(page):
    return page.partition("The baseline starts here")[2]


def test_the_history_shows_who_accepted_what_and_where_the_baseline_starts(client, history):
    assert "/runs/" not in below_the_start(client.get(HISTORY).text)
    page = client.post(f"{HISTORY}/accept", data={"run": history.entries[6].run, "reason": "a <new> reward"}).text
    assert "<strong>tester</strong>" in page and "<q>a &lt;new&gt; reward</q>" in page
    assert "It has 2 nights" in page and "A verdict needs 3 more" in page
    assert [entry.run in below_the_start(page) for entry in history.entries] == [*[True] * 6, False, False]
    assert ">accepted<" in client.get("/").text
    assert history.add(0.3).status == "new"


def test_the_forms_start_on_the_night_the_drop_began_though_it_turned_red_later(client, store, model):
    history = History(store, model, days_ago=15)
    history.add_healthy(), history.add_healthy()
    drop = [history.add(0.475) for _ in range(3)]
    assert (drop[0].status, drop[-1].status) == ("steady", "regressed")
    onset = re.search(r"down since (\S+),", drop[-1].headline)[1]
    runs = [entry.run for entry in history.entries]
    chosen = re.findall(r'<option value="(\d{8}-\S+)" selected', client.get(HISTORY).text)
    assert chosen == [onset, runs[runs.index(onset) - 1]] and onset <= drop[0].run  # to accept, and to pin


@pytest.mark.lengthy
def test_the_command_records_its_user_and_reason_too(client, history):
    store = f"--store={history.store.locate('')}"
    assert trinity_ops("baseline", "pin", "countdown", history.entries[5].run, "--reason=v1", store).returncode == 0
    page = client.get(HISTORY).text
    assert f"<strong>{getpass.getuser()}</strong>" in page and "<q>v1</q>" in page and page.count(">pinned<") == 6


def test_what_is_refused_changes_nothing(client, history):
    good, bad = history.entries[0].run, history.entries[-1].run
    trial, own = history.add(purpose="experiment").run, history.add(purpose="manual", dag_id="mine").run
    for action, fields, message in [
        ("accept", {"run": bad, "reason": " "}, "Give a reason"),
        ("accept", {"run": bad, "reason": "x" * 501}, "Keep it to 500"),
        ("accept", {"run": trial, "reason": "x"}, "cannot be part of a baseline"),
        ("accept", {"run": own, "reason": "x"}, "cannot be part of a baseline"),
        ("accept", {"reason": "x"}, "run: Field required"),
        ("pin", {"run": bad}, "regressed"),
        ("pin", {"run": "../x"}, "no such run"),
        ("bisect", {"good": good, "bad": bad}, "may not trigger"),
    ]:
        reply = client.post(f"{HISTORY}/{action}", data=fields)
        assert reply.is_client_error and message in reply.text
    assert read_policy(history.store, "countdown") == BaselinePolicy()


def test_a_run_in_ones_own_dag_gives_no_say_in_an_unreadable_dags_series(client, store, model):
    history = History(store, model, days_ago=2)
    history.add(dag_id="secret")
    own = history.add(purpose="manual", dag_id="mine")
    assert client.post(f"{HISTORY}/accept", data={"run": own.run, "reason": "x"}).status_code == 409


def test_a_bisection_is_offered_and_started_only_where_the_code_changed(client, history, monkeypatch):
    monkeypatch.setattr("trinity_ops.web.access.Visitor.may_trigger", lambda *_: True)
    monkeypatch.setattr("trinity_ops.web.offers.dag_state", lambda _: "active")
    assert "Find the commit" not in client.get(HISTORY).text
    good, bad = history.add(code=commit("a")), history.add(0.1, code=commit("a"))
    assert "Find the commit" in client.get(f"/runs/{bad}").text
    assert "did not change" in client.post(f"{HISTORY}/bisect", data={"good": good.run, "bad": bad.run}).text


@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://testserver"}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Origin": "http://testserver:81"}, False),
        ({"Origin": "https://testserver"}, False),
        ({"Origin": "null"}, False),
        ({"Authorization": "Basic eDp5"}, False),  # which a browser adds by itself
        ({}, False),
        ({"Origin": "http://testserver"}, True),
        ({"Origin": "http://airflow.example.org"}, True),
        ({"Authorization": "Bearer token"}, True),
    ],
    ids=str,
)
def test_only_our_own_pages_and_programs_may_post(client, monkeypatch, headers, is_allowed):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "http://airflow.example.org/team")
    del client.headers["Sec-Fetch-Site"]
    reply = client.post(f"{HISTORY}/accept", data={"run": "any"}, headers=headers)
    assert reply.status_code == (400 if is_allowed else 403)
