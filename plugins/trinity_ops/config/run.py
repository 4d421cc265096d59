"""A configured run: its plan, with what was found on the cluster. Later stages take their settings from here."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from trinity_ops.config import trinity_config
from trinity_ops.config.checkpoint_options import CheckpointPlan
from trinity_ops.config.plan import Plan
from trinity_ops.config.tasksets import Taskset
from trinity_ops.errors import OpsError
from trinity_ops.files import write_atomically
from trinity_ops.run_folder import RunFolder


class _InFolder(BaseModel):
    path: Path
    store: str | None

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)


class Run(_InFolder):
    kind: Literal["training"] = "training"
    plan: Plan
    steps: int
    base_model: Path
    critic_model: Path | None
    training_tasks: Taskset
    held_out_tasks: dict[str, Taskset]
    held_out_also_in_training: dict[str, list[int]]

    def write_trinity_config(self, ray_namespace: str, more: dict[str, str] | None = None) -> None:
        resolved = {
            **(more or {}),
            "ray_namespace": ray_namespace,
            "model.model_path": str(self.base_model),
        }
        if self.critic_model:
            resolved["model.critic_model_path"] = str(self.critic_model)
        write_atomically(self.folder.trinity_config, trinity_config.render(self.plan, self.folder, resolved))


class Model(BaseModel):
    folder: Path
    step: int | None = None


class CheckpointRun(_InFolder):
    """A run that trains nothing, and evaluates weights from elsewhere."""

    kind: Literal["checkpoint"] = "checkpoint"
    plan: CheckpointPlan
    models: dict[str, Model]  # by label, oldest first
    held_out_tasks: dict[str, dict[str, Taskset]]  # by benchmark


def load_run(path: Path) -> Run | CheckpointRun:
    record = RunFolder(path).record
    if not record.exists():
        raise OpsError(
            f"{path} is not a configured run: it has no {record.name}. Run `trinity-ops configure` first, and on "
            "a cluster keep the run root on storage that all nodes share."
        )
    either: TypeAdapter[Run | CheckpointRun] = TypeAdapter(Annotated[Run | CheckpointRun, Field(discriminator="kind")])
    return either.validate_json(record.read_bytes())
