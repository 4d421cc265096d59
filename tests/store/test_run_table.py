import csv
import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from tests.support.nights import FIRST_NIGHT, publish_night, run_id
from trinity_ops.base.errors import OpsError
from trinity_ops.cli.commands.store import _export, runs
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.store import index
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun

COMMIT = "0123456789abcdef" * 2 + "01234567"


def call(*words):
    return CliRunner().invoke(runs, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    store = FolderStore(root / "store")
    publish_night(store, root, 0, lr=1e-5, seed=7, label="=1+1", overrides={"algorithm.repeat_times": 4})
    record_outcome(StoredRun(store, "countdown", run_id(1)), Failure("train", "no memory"))
    first = index.entries(store)[0]
    first.code = {"trinity-rft": COMMIT}
    index.record(store, first)
    return f"--store={root / 'store'}"


def test_parquet_has_plain_typed_columns_and_unknown_is_not_zero(store, tmp_path):
    call(store, "--table", tmp_path / "runs.parquet")
    broken, night = parquet.read_table(tmp_path / "runs.parquet").to_pylist()
    expected = {"run": run_id(0), "started": FIRST_NIGHT, "score": 0.5, "base_score": 0.2, "seed": 7, "label": "=1+1"}
    expected |= {"options.lr": 1e-5, "options.overrides.algorithm.repeat_times": 4, "code.trinity-rft": COMMIT}
    assert night.items() >= (expected | {"training_throughput": 1000, "tasks": 100}).items()
    assert night["gpu_hours"] > 2.6 and night["serving_speed"] > 4000 and night["score_low"] < 0.5 < night["score_high"]
    assert {broken[name] for name in ("score", "tasks", "gpu_hours", "resumed", "options.lr")} == {None}


def test_text_stays_text_in_csv_and_the_table_is_not_cut_to_the_listing(store, tmp_path, monkeypatch):
    monkeypatch.setattr("trinity_ops.cli.commands.store.RUNS_LISTED", 1)
    call(store, "--table", tmp_path / "runs.csv")
    with (tmp_path / "runs.csv").open(encoding="utf-8-sig") as file:
        assert [(row["label"], row["score"]) for row in csv.DictReader(file)] == [("", ""), ("'=1+1", "0.5")]
    with pytest.raises(OpsError, match=r"must end in \.csv or \.parquet"):
        call(store, "--table", tmp_path / "runs.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["runs.csv"]


def test_the_listing_shows_the_commit(store):
    assert "50.0%  trinity-rft 0123456789  [=1+1]" in call(store).stdout


values = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.lists(st.integers())


@settings(max_examples=50)
@given(st.lists(values, min_size=1, max_size=3))
def test_an_option_of_any_types_reads_back_exactly(tmp_path_factory, given_values):
    known = {"published": datetime.now(UTC), "status": "new", "headline": "", "purpose": "manual", "dag_id": "d"}
    entries = [RunEntry(benchmark="b", run=run_id(0), options={"x": value}, **known) for value in given_values]
    _export(entries, path := tmp_path_factory.getbasetemp() / "options.parquet")
    for value, cell in zip(given_values, parquet.read_table(path)["options.x"].to_pylist(), strict=True):
        assert value == (json.loads(cell) if isinstance(cell, str) and not isinstance(value, str) else cell)
