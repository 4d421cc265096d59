import os

import pytest

from trinity_ops import shipped
from trinity_ops.bundle import BenchmarksBundle


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "site.yaml").write_text("benchmarks_dir: own")
    monkeypatch.setenv(shipped.SITE_VARIABLE, str(tmp_path / "site.yaml"))
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH", str(tmp_path / "bundles"))
    return BenchmarksBundle(name="benchmarks")


def test_a_dag_file_is_written_again_only_when_its_benchmark_was_saved(bundle, tmp_path):
    for name in ("edited", "untouched"):
        (tmp_path / f"own/{name}.yaml").write_text("tasks: {}")
    bundle.refresh()
    for file in (*bundle.path.iterdir(), tmp_path / "own/edited.yaml"):
        os.utime(file, (1, 1))
    bundle.refresh()
    assert [file.name for file in bundle.path.iterdir() if file.stat().st_mtime > 1] == ["edited.yaml.py"]


def test_a_link_to_nothing_gets_a_dag_file_to_show_its_error(bundle, tmp_path):
    (tmp_path / "own/gone.yaml").symlink_to("nowhere")
    bundle.refresh()
    assert "benchmark_dag('gone')" in (bundle.path / "gone.yaml.py").read_text()
