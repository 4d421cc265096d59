"""The results reach the runs that Trinity's real monitors start: MLflow on local files, and wandb offline."""

import json
import logging
import shutil
import socket
import struct
import time

import pytest
from trinity.common.config import load_config
from trinity.utils.monitor import MONITOR

from tests.support.nights import finished_run
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.folder import FolderStore
from trinity_ops.trinity_adapter import config_file, trackers

pytestmark = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_TRACKING_URI": ""}
    variables |= {"MLFLOW_EXPERIMENT_ID": "", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    variables |= {f"WANDB_{name}_DIR": str(tmp_path / "wandb-home") for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "node").mkdir()
    monkeypatch.chdir(tmp_path / "node")
    monkeypatch.setattr(logging.getLogger("trinity_ops"), "propagate", True)


def trained_with(tmp_path, overrides, roles=("trainer",)):
    run = finished_run(tmp_path / "runs", 0, overrides=overrides)
    config_file.write(run, "namespace", config_file.recording_settings(run.plan.training, run.folder))
    config = load_config(str(run.folder.trinity_config))
    for role in roles:
        monitor = MONITOR.get(config.monitor.monitor_type)(config.project, config.group, config.name, role, config)
        monitor.log({"loss": 0.5}, 40, commit=True)
        del monitor  # which closes it. In Trinity, each role has a process of its own
    return run


def test_mlflows_own_runs_get_the_results_once(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    overrides = {"monitor.monitor_type": "mlflow", "monitor.monitor_args.uri": "./tracked"}
    run, store = trained_with(tmp_path, overrides, ("trainer", "explorer")), FolderStore(tmp_path / "store")
    monkeypatch.chdir(tmp_path)
    publish(run, store)
    (run.folder.training / "trackers/trainer.sent").unlink()  # as when a publish is cut off just after sending
    publish(run, store)

    client = MlflowClient((tmp_path / "node/tracked").as_uri())
    found = client.search_runs([client.get_experiment_by_name("trinity-ops").experiment_id])
    assert sorted(each.info.run_name for each in found) == [f"{run.id}_explorer", f"{run.id}_trainer"]
    for each in found:
        history = client.get_metric_history(each.info.run_id, "held_out/trained/solved")
        assert [(metric.step, metric.value) for metric in history] == [(40, 0.5)]
        assert each.data.metrics["loss"] == 0.5 and each.data.metrics["held_out/change/solved"] == pytest.approx(0.3)
        assert (each.data.tags["verdict/status"], each.info.status) == ("new", "FINISHED")


def summary_in(file):
    """Read the summary from the file that `wandb sync` uploads: a LevelDB log, here of one block."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, updates = file.read_bytes()[7:], []
    while data:
        _, size, _ = struct.unpack_from("<IHB", data)
        updates += Record.FromString(data[7 : 7 + size]).summary.update
        data = data[7 + size :]
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in updates}


def test_wandbs_own_run_gets_the_results_once(tmp_path, monkeypatch):
    import wandb

    run, store = trained_with(tmp_path, {"monitor.monitor_type": "wandb"}), FolderStore(tmp_path / "store")
    wandb.teardown()
    (of_training,) = tmp_path.glob("node/wandb/offline-run-*/*.wandb")
    monkeypatch.chdir(tmp_path)
    publish(run, store)
    publish(run, store)
    (added,) = set(tmp_path.glob("node/wandb/offline-run-*/*.wandb")) - {of_training}
    assert added.name == of_training.name  # the run's id
    assert summary_in(added).items() >= {"held_out/trained/solved": 0.5, "verdict/status": "new"}.items()


def test_trouble_with_the_tracker_is_a_warning_and_the_next_publish_tries_again(tmp_path, monkeypatch, caplog):
    overrides = {"monitor.monitor_type": "mlflow", "monitor.monitor_args.uri": str(tmp_path / "tracked")}
    run, store = trained_with(tmp_path, overrides), FolderStore(tmp_path / "store")
    shutil.move(tmp_path / "tracked", tmp_path / "away")
    assert publish(run, store)["verdict"]["status"] == "new" and "not found" in caplog.text

    note = run.folder.training / "trackers/trainer.json"
    noted = note.read_text()
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        note.write_text(json.dumps(json.loads(noted) | {"address": f"http://127.0.0.1:{silent.getsockname()[1]}"}))
        patch.setattr(trackers, "TIME_LIMIT_SECONDS", 1)
        started = time.monotonic()
        publish(run, store)
    assert "gave no answer in 1 s" in caplog.text and time.monotonic() - started < 30

    note.write_text(noted)
    shutil.rmtree(tmp_path / "tracked", ignore_errors=True)
    shutil.move(tmp_path / "away", tmp_path / "tracked")
    publish(run, store)
    assert len(list(tmp_path.glob("tracked/*/*/metrics/held_out/trained/solved"))) == 1
