"""A store and run folders that release 0.1.0 wrote: nights, a pin, a broken run, a scored checkpoint, an analysis."""

import json
import tarfile

import pytest

from tests.support.command import DATA, trinity_ops
from tests.support.nights import publish_night, run_id
from tests.support.pages import pages_for
from trinity_ops.base.files import file_digest
from trinity_ops.stages.serve.serve import run_arguments
from trinity_ops.store import index
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.run_record import load_run
from trinity_ops.store.stored_run import StoredRun

pytestmark = pytest.mark.lengthy

SCORED, ANALYSED = run_id(9, "eval_checkpoint"), run_id(10, "analyze_rollouts")


@pytest.fixture
def root(tmp_path):
    with tarfile.open(DATA / "format_1/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def command(root):
    def run(*words):
        done = trinity_ops(*words, "--store=store", cwd=root)
        return done.stdout if done.returncode == 0 else f"failed: {done.stderr}"

    return run


def test_it_lists_and_compares_and_no_run_is_rewritten(root, command):
    def runs_files():
        return {path: file_digest(path) for path in root.glob("store/[!_]*/**/*") if path.is_file()}

    before = runs_files()
    listed = json.loads(command("runs", "countdown", "--json"))[::-1]
    assert [run["status"] for run in listed] == ["new"] * 5 + ["steady", "regressed", "broken"]
    assert [run["score"] for run in listed] == [0.5, 0.55, 0.5, 0.45, 0.5, 0.5, 0.1, None]
    assert [run["purpose"] for run in listed[:2]] == ["manual", "nightly"]
    assert len(command("runs").splitlines()) == 12
    assert "8 lost, 0 gained" in command("compare", run_id(5), run_id(6))
    assert "solved: 50.0% -> 0.0%" in command("compare", run_id(5), "eval_checkpoint/latest")
    assert runs_files() == before


def test_every_run_downloads_whole_less_its_pruned_weights(root, command):
    for entry in index.entries(FolderStore(root / "store")):
        assert not command("download", entry, f"--out=out/{entry}").startswith("failed")
        stored, copied = (
            sorted(path.name for path in (root / top / str(entry)).rglob("*")) for top in ("store", "out")
        )
        assert stored == copied
    assert "Retention removed" in command("download", f"gsm8k/{run_id(0, 'gsm8k')}", "model")


def test_each_summary_keeps_its_documented_keys(root):
    for entry in index.entries(store := FolderStore(root / "store")):
        old = json.loads((root / "store" / str(entry) / "summary.json").read_text())
        new = StoredRun(store, entry.benchmark, entry.run).summary().model_dump(mode="json")
        if old["comparison"]:  # its measures were text, and are numbers now
            shown = old["comparison"].pop("measures")
            assert [f"{share:.1%}" for share in new["comparison"]["measures"]["solved"]] == shown["solved"]
        assert_holds(new, {key: old[key] for key in ("origin", "verdict", "comparison")})
        documented = (
            "kind",
            "scores",
            "analysis",
            "options",
            "settings",
            "packages",
            "hardware",
            "data",
            "stage_seconds",
        )
        assert_holds(new["results"], old["results"] and {k: v for k, v in old["results"].items() if k in documented})


def assert_holds(new, old):
    """All of `old` is in `new`, which may have more keys at any depth."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for each_new, each_old in zip(new, old, strict=True):
            assert_holds(each_new, each_old)
    else:
        assert new == old


def test_every_page_renders(root, monkeypatch):
    (root / "site.yaml").write_text(f"store: {root / 'store'}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(root / "site.yaml"))
    entries = index.entries(FolderStore(root / "store"))
    get = pages_for({entry.dag_id for entry in entries}, monkeypatch).get
    expected = {
        "/": "train failed: out of memory",
        "/benchmarks/countdown": "pinned",
        f"/runs/countdown/{run_id(6)}": '"critic/score/mean":[',
        f"/runs/gsm8k/{run_id(0, 'gsm8k')}": "removed by retention",
        f"/runs/eval_checkpoint/{SCORED}": "Held-out scores: countdown",
        f"/runs/analyze_rollouts/{ANALYSED}": "1 of 2 episodes solved",
        f"/compare?before=countdown/{run_id(5)}&after=countdown/{run_id(6)}": "8 lost and 0 gained",
    }
    for page, text in (dict.fromkeys((f"/runs/{entry}" for entry in entries), "Downloads") | expected).items():
        assert text in get(page).text, page


def test_its_pinned_baseline_judges_the_next_night(root):
    tonight = {"solved": 1, "base": 1, "tasks": 20, "seed": 26121201}
    summary = publish_night(FolderStore(root / "store"), root / "runs", 11, **tonight).summary()
    assert (summary.verdict.status, summary.verdict.checks[0].since) == ("regressed", run_id(6))
    assert "were not recorded for both runs" in summary.comparison.reasons()[-1]
    assert summary.verdict.baseline == [run_id(night) for night in range(6)]


def test_its_reset_still_holds(root):
    reset = {"pinned": [], "since": run_id(6), "accepted_until": run_id(6)}
    (root / "store/countdown/baseline.json").write_text(json.dumps(reset))
    summary = publish_night(FolderStore(root / "store"), root / "runs", 11, solved=2, base=1, tasks=20).summary()
    assert (summary.verdict.status, summary.verdict.baseline) == ("new", [run_id(6)])


def test_its_run_folders_can_be_served_analysed_and_published_from_where_they_are_now(root, command):
    assert run_arguments(load_run(root / "runs" / SCORED))["model"] == str(root / "runs" / SCORED / "model")
    for name in (run_id(8), SCORED):
        assert trinity_ops("analyze", root / "runs" / name).returncode == 0
        assert json.loads(command("publish", f"runs/{name}"))["run"] == name
