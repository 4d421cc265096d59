"""Send a run's results to the Weights & Biases or MLflow runs that Trinity logged its training to.

As a program, this takes a file with one `Delivery`. A tracker's client retries for minutes and prints what it likes, so
it runs apart, where it can be ended.
"""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import json_digest, write_atomically
from trinity_ops.base.processes.children import running
from trinity_ops.base.secrets import has_url_password
from trinity_ops.records.run_folder import RunFolder

log = logging.getLogger(__name__)

TIME_LIMIT_SECONDS = 90


class TrackerRun(msgspec.Struct, kw_only=True):
    """What finds a tracker's run again. It holds no secret: those come from the job's variables."""

    kind: Literal["wandb", "mlflow"]
    id: str
    folder: str  # where its files went, or what a relative address starts from
    address: str | None = None
    user: str | None = None  # the entity, or the login
    project: str | None = None
    group: str | None = None
    name: str | None = None
    is_offline: bool = False


class Delivery(msgspec.Struct):
    run: TrackerRun
    step: int
    numbers: dict[str, float]
    texts: dict[str, str]


def _notes(folder: RunFolder) -> Path:
    return folder.training / "trackers"


def note_wandb_run(folder: RunFolder, role: str, run: Any) -> None:
    if not run.disabled:
        found = TrackerRun(
            kind="wandb",
            id=run.id,
            folder=str(Path(run.settings.root_dir).absolute()),
            address=run.settings.base_url,
            user=run.entity or None,
            project=run.project,
            group=run.group,
            name=run.name,
            is_offline=run.offline,
        )
        _note(folder, role, found)


def note_mlflow_run(folder: RunFolder, role: str) -> None:
    import mlflow

    if run := mlflow.active_run():
        address, user = mlflow.get_tracking_uri(), os.environ.get("MLFLOW_TRACKING_USERNAME")
        found = TrackerRun(kind="mlflow", id=run.info.run_id, folder=str(Path.cwd()), address=address, user=user)
        _note(folder, role, found)


def _note(folder: RunFolder, role: str, run: TrackerRun) -> None:
    """Keep the role's latest run. Trinity starts a new one when it resumes."""
    if run.address and has_url_password(run.address):
        run.address = None  # such an address can only have come from a variable
    write_atomically(_notes(folder) / f"{role}.json", msgspec.json.encode(run).decode())


def send_results(folder: RunFolder, step: int, numbers: dict[str, float], texts: dict[str, str]) -> None:
    """Send the results to each noted run that lacks them. A failure is only a warning."""
    for note in sorted(_notes(folder).glob("*.json")):
        try:
            _send_once(note, step, numbers, texts)
        except (OpsError, OSError, msgspec.MsgspecError) as error:
            log.warning("The %s's tracker did not get the results. Publishing again retries. %s", note.stem, error)


def _send_once(note: Path, step: int, numbers: dict[str, float], texts: dict[str, str]) -> None:
    run = msgspec.json.decode(note.read_bytes(), type=TrackerRun)
    delivery = msgspec.json.encode(Delivery(run, step, numbers, texts)).decode()
    receipt, digest = note.with_suffix(".sent"), json_digest(delivery)
    if receipt.exists() and receipt.read_text() == digest:
        return
    request = note.with_suffix(".request")
    write_atomically(request, delivery)
    command = [sys.executable, "-P", "-m", __name__, str(request.absolute())]
    start_in = Path(run.folder) if Path(run.folder).is_dir() else note.parent  # training may have been on another node
    with running(run.kind, command, note.with_suffix(".log"), _variables(run), start_in) as child:
        try:
            status = child.process.wait(TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise child.failure(f"gave no answer in {TIME_LIMIT_SECONDS} s") from None
        if status:
            raise child.failure("failed")
    write_atomically(receipt, digest)
    log.info("Sent the scores and the verdict to %s run %s", run.kind, run.id)


def _variables(run: TrackerRun) -> dict[str, str | None]:
    if run.kind == "wandb":
        return {"WANDB_ERROR_REPORTING": "false"}
    return {"MLFLOW_TRACKING_USERNAME": run.user} if run.user else {}


def _to_wandb(delivery: Delivery) -> None:
    import wandb

    run = delivery.run
    # This process must not replace the training's log, code and machine on the run's page.
    quiet: dict[str, Any] = {"console": "off", "x_disable_meta": True, "x_disable_stats": True, "disable_git": True}
    settings = wandb.Settings(**quiet, **{"base_url": run.address} if run.address else {}, x_save_requirements=False)
    with wandb.init(
        id=run.id,
        entity=run.user,
        project=run.project,
        group=run.group,
        name=run.name,
        dir=Path.cwd(),
        mode="offline" if run.is_offline else "online",
        resume="must",
        settings=settings,
    ) as resumed:
        resumed.summary.update(delivery.numbers | delivery.texts)


def _to_mlflow(delivery: Delivery) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, RunTag

    client, now = MlflowClient(delivery.run.address), int(time.time() * 1000)
    logged = client.get_run(delivery.run.id).data.metrics
    # MLflow appends, and a try that was cut off, or a copy of the run folder, may have sent some already.
    new = {name: value for name, value in delivery.numbers.items() if logged.get(name) != value}
    metrics = [Metric(name, value, now, delivery.step) for name, value in new.items()]
    tags = [RunTag(name, text) for name, text in delivery.texts.items()]
    client.log_batch(delivery.run.id, metrics, tags=tags, synchronous=True)


if __name__ == "__main__":
    given = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Delivery)
    {"wandb": _to_wandb, "mlflow": _to_mlflow}[given.run.kind](given)
