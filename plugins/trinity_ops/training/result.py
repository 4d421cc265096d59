"""What a finished training leaves for the later stages."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trinity_ops.provenance import Package


class TrainingResult(BaseModel):
    checkpoint: Path
    steps: int
    episodes: int
    tokens_per_second: float | None
    resumed: bool
    hardware: dict[str, Any]
    packages: dict[str, Package]
