"""`trinity-ops episodes`, and the other commands that read a published run's episodes."""

import csv
import json
import tarfile

import pytest
from click.testing import CliRunner

from tests.support.command import DATA
from tests.support.dumps import trinity_row
from tests.support.explored import HOSTILE, publish_explored
from tests.support.nights import run_id
from trinity_ops.base.errors import OpsError
from trinity_ops.cli.commands.analyze import analyze
from trinity_ops.cli.commands.episodes import episodes
from trinity_ops.cli.commands.store import compare
from trinity_ops.episodes import published
from trinity_ops.store import index
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.manifest import FileEntry
from trinity_ops.store.stored_run import StoredRun


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("explored")
    store = FolderStore(root / "store")
    publish_explored(store, root / "runs", 0, held_out_digest="12" * 32)
    publish_explored(store, root / "runs", 1, solved=90)
    publish_explored(store, root / "runs", 2, solved=10)
    return root


@pytest.fixture
def call(root):
    def called(*words, command=episodes, store=root / "store"):
        return CliRunner().invoke(command, [*map(str, words), f"--store={store}"], catch_exceptions=False)

    return called


@pytest.fixture
def listed(call):
    return lambda *words, **more: json.loads(call(*words, "--json", "--limit=0", **more).stdout)


def test_a_published_run_its_location_and_its_run_folder_give_the_same_episodes(listed, root):
    names = ["countdown/latest", run_id(2)[-8:-2], root / "store/countdown/latest", root / "runs" / run_id(2)]
    analysed = (root / "runs" / run_id(2) / "analysis.json").stat().st_mtime_ns
    first, *others = ([row | {"run": None} for row in listed(name)] for name in names)
    assert len(first) == 272 and all(other == first for other in others)
    assert (root / "runs" / run_id(2) / "analysis.json").stat().st_mtime_ns == analysed


def test_filters_and_paging(call, listed):
    rows = listed("latest", "--step=3..4", "--outcome=failed", "--task=2")
    assert [(row["step"], row["sample"], row["reward"]) for row in rows] == [(3, 2, 0.1), (4, 2, 0.1)]
    assert [(row["dump"], row["task"]) for row in listed("latest", "--disputed")] == [("trained", "7")]
    done = call("latest", "--dump=trained", "--not-disputed", "--offset=7", "--limit=2")
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["episode", "trained:8", "trained:9"]
    assert done.stderr.startswith("99 episodes match; 9 solved (9.1%). --offset 9")


def test_a_transcript_is_whole_and_has_its_reference_and_no_control_code(call, listed):
    text = call("latest", "--show=training:15").stdout
    assert HOSTILE.replace("\x1b", " ") in text and "Metric score:" in text
    assert '[reference answer]\n  {"numbers": [1, 7, 3], "target": 5}' in text
    assert "\x1b" not in call("latest", "--search=[2J").stdout
    assert HOSTILE in listed("latest", "--search=drop table")[0]["messages"][1]["content"]


def test_a_task_across_runs_leaves_out_a_run_with_other_data(listed, monkeypatch):
    warned = []
    monkeypatch.setattr("trinity_ops.cli.commands.episodes.log.warning", lambda _, text: warned.append(text))
    rows = listed("latest", "--recent=5", "--dump=trained", "--set=test", "--task=50")
    assert [(row["run"][10:], row["success"]) for row in rows] == [(run_id(1), True), (run_id(2), False)]
    assert warned == [f"countdown/{run_id(0)} is left out: its set test is missing, or has other tasks."]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["latest", "--dump=traind"], "Did you mean 'trained'"),
        (["latest", "--set=tests"], "Did you mean 'test'"),
        ([DATA / "rollouts/trinity.jsonl", "--set=test"], "Unknown set"),
        (["latest", "--show=trained:100"], "no episode trained:100"),
        (["latest", "--threshold=0"], "does not apply"),
        (["latest", "--recent=1", "--task=1"], "name its set"),
        (["latest", DATA / "rollouts"], "is no published run"),
        (["countdown/ffff"], "no published run"),
        (["nowhere.jsonl"], "no file or folder"),
    ],
)
def test_what_is_refused(call, words, message):
    with pytest.raises(OpsError, match=message):
        call(*words)


def test_a_dump_that_grows_is_read_again_and_skipped_files_are_named_each_time(listed, tmp_path, monkeypatch):
    warned = []
    monkeypatch.setattr("trinity_ops.cli.commands.episodes.log.warning", lambda _, text: warned.append(text))
    (tmp_path / "notes.txt").touch()
    (tmp_path / "a.jsonl").write_text(trinity_row(0, reward=0))
    assert len(listed(tmp_path)) == len(listed(tmp_path)) == 1
    assert warned == ["Skipped notes.txt: not named like a dump"] * 2
    (tmp_path / "a.jsonl").write_text(trinity_row(0, reward=0) + trinity_row(1, reward=0.5))
    assert [row["success"] for row in listed(tmp_path)] == [False, False]
    assert [row["success"] for row in listed(tmp_path, "--threshold=0")] == [False, True]


def test_a_published_runs_table_has_the_prompt_the_reference_and_the_metrics(call, listed, tmp_path):
    for name in ("a.csv", "a.parquet"):
        call("countdown/latest", "--table", tmp_path / name, command=analyze)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert "Using the numbers 0, 7 and 3" in row["prompt"] and json.loads(row["reference"])["target"] == 4
    assert json.loads(row["metrics"]) == {"score": 1, "time/run_execution": 1.5}
    from_table, from_run = (listed(name) for name in (tmp_path / "a.parquet", "latest"))
    assert [row | {"run": None} for row in from_table] == [row | {"run": None} for row in from_run]


def test_compare_names_every_flipped_task(call):
    lost = list(range(10, 90))
    assert f"test of countdown: {' '.join(map(str, lost))}\n" in call(run_id(1), "latest", command=compare).stdout
    paired = json.loads(call("latest", run_id(1), "--json", command=compare).stdout)["paired"]["countdown"]
    assert (paired["lost_tasks"], paired["gained_tasks"]) == ({}, {"test": lost})


def test_every_run_of_the_first_release_opens(listed, tmp_path):
    with tarfile.open(DATA / "format_1/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = FolderStore(tmp_path / "store")
    for entry in [entry for entry in index.entries(store) if entry.status != "broken"]:
        analyses = StoredRun(store, entry.benchmark, entry.run).summary().results.analysis
        rows = listed(entry, "--outcome=solved", store=tmp_path / "store")
        assert len(rows) == sum(analysis.successes for analysis in analyses.values())
    (row,) = listed("analyze_rollouts/latest", "--search=5", store=tmp_path / "store")
    assert (row["messages"], row["reference"]) == ([{"role": "assistant", "content": "5"}], None)


@pytest.mark.lengthy
def test_a_large_file_is_read_apart_and_its_damage_is_named(listed, tmp_path, monkeypatch):
    monkeypatch.setattr(published, "LARGE_BYTES", 0)
    assert len(listed("latest", "--dump=training", "--outcome=solved")) == 48
    store = FolderStore(tmp_path / "store")
    stored = publish_explored(store, tmp_path, 0)
    manifest, name = stored.manifest(), "evaluation/base.jsonl"
    store.write(stored.key(name), text := '{"taskset": 1}\n')
    with pytest.raises(OpsError, match="does not match the checksum"):
        listed("latest", "--dump=base", store=tmp_path / "store")
    manifest.files[name] = FileEntry.of(text.encode())
    store.write(stored.key("manifest.json"), manifest.text())
    with pytest.raises(OpsError, match=f"^Line 1 of {stored.locate(name)} is damaged"):
        listed("latest", "--dump=base", store=tmp_path / "store")
