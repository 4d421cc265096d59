"""What training leaves for the later stages: its metrics by step, and its result."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic import BaseModel

from trinity_ops.base.errors import OpsError
from trinity_ops.base.provenance import Package

StepMetrics = dict[int, dict[str, float]]

ROLES = ("trainer", "explorer")


@dataclass
class TrainingMetrics:
    """`training/metrics.json`. It is not a pydantic model, because NaN must be written as NaN."""

    trainer: StepMetrics = field(default_factory=dict)
    explorer: StepMetrics = field(default_factory=dict)

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        stored = json.loads(data)
        by_role = {role: {int(step): values for step, values in stored.get(role, {}).items()} for role in ROLES}
        return cls(**by_role)

    @classmethod
    def parse(cls, data: bytes, where: str) -> Self:
        """Read metrics that may be damaged. The error names `where`."""
        try:
            by_role = msgspec.convert(json.loads(data), dict[str, dict[int, dict[str, int | float]]], str_keys=True)
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise OpsError(f"{where} does not hold metrics: {error}") from error
        return cls(**{role: by_role.get(role, {}) for role in ROLES})

    def curve(self, name: str) -> dict[int, float]:
        """Return a metric by step, in order. The trainer and the explorer use different names."""
        logged = (*self.explorer.items(), *self.trainer.items())
        return dict(sorted((step, values[name]) for step, values in logged if name in values))

    def names(self) -> set[str]:
        return {name for values in (*self.trainer.values(), *self.explorer.values()) for name in values}

    def to_json(self) -> str:
        return json.dumps({"trainer": self.trainer, "explorer": self.explorer})


class TrainingResult(BaseModel):
    checkpoint: Path  # relative to the run folder
    steps: int
    episodes: int
    tokens_per_second: float | None
    resumed: bool
    hardware: dict[str, Any]
    packages: dict[str, Package]
    lists_all_packages: bool = False
