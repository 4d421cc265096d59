"""A configured run: the plan, with what configure found on the cluster."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from trinity_ops.config import trinity_config
from trinity_ops.config.plan import Plan
from trinity_ops.config.tasksets import Taskset
from trinity_ops.errors import OpsError
from trinity_ops.files import write_atomically
from trinity_ops.run_folder import RunFolder


class Run(BaseModel):
    path: Path
    plan: Plan
    store: str | None
    steps: int
    base_model: Path
    critic_model: Path | None
    training_tasks: Taskset
    held_out_tasks: dict[str, Taskset]
    held_out_also_in_training: dict[str, list[int]]

    @classmethod
    def load(cls, path: Path) -> Self:
        record = RunFolder(path).record
        if not record.exists():
            raise OpsError(
                f"{path} is not a configured run: it has no {record.name}. Run `trinity-ops configure` first, and on "
                "a cluster keep the run root on storage that all nodes share."
            )
        return cls.model_validate_json(record.read_bytes())

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    def write_trinity_config(self, ray_namespace: str) -> None:
        resolved = {
            "ray_namespace": ray_namespace,
            "model.model_path": str(self.base_model),
        }
        if self.critic_model:
            resolved["model.critic_model_path"] = str(self.critic_model)
        write_atomically(self.folder.trinity_config, trinity_config.render(self.plan, self.folder, resolved))
