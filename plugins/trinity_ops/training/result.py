"""What a finished training leaves for the later stages."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trinity_ops.training.provenance import Package


class TrainingResult(BaseModel):
    checkpoint: Path
    steps: int
    episodes: int
    hardware: dict[str, Any]
    packages: dict[str, Package]
