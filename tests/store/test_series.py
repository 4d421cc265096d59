from datetime import UTC, datetime, timedelta

import pytest

from trinity_ops.records.run_folder import make_run_id
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.series import Series

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def night(days_ago):
    run = make_run_id(NOW - timedelta(days=days_ago), "")
    return RunEntry(benchmark="b", run=run, published=NOW, status="steady", headline="", purpose="nightly", dag_id="d")


@pytest.mark.parametrize(
    ("days_ago", "is_stale"),
    [
        ((5, 4, 2.9), False),  # a weekend without runs
        ((6, 5, 4), True),
        ((22, 15, 8), False),  # weekly
        ((29, 22, 15), True),
        ((90, 60, 20), True),
        ((10,), False),
        ((15,), True),
    ],
)
def test_a_result_is_stale_by_the_pace_of_its_series(days_ago, is_stale):
    assert Series([night(days) for days in days_ago]).is_stale(NOW) == is_stale
