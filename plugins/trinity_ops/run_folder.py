"""The folder that a run's stages share on the cluster, and the run's name."""

import hashlib
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from trinity_ops.files import set_aside

log = logging.getLogger(__name__)


def make_run_id(started: datetime, identity: str) -> str:
    """`<timestamp>-<id>`: sorts by time, and is the same for every retry of one run."""
    return f"{started.astimezone(UTC):%Y%m%d-%H%M%S}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        """What configure resolved. Later stages take their settings from here."""
        return self.path / "run.json"

    @property
    def trinity_config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def training_tasks(self) -> Path:
        """Alone in its folder, because Trinity reads the folder."""
        return self.path / "tasks" / "train" / "train.jsonl"

    def held_out_tasks(self, name: str) -> Path:
        return self.path / "tasks" / "held_out" / f"{name}.jsonl"

    @property
    def cache(self) -> Path:
        """For files that tasks name. All runs share it, and as it is in the run root, so do all nodes."""
        return self.path.parent / "cache"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def training(self) -> Path:
        return self.path / "training"

    @property
    def training_episodes(self) -> Path:
        return self.training / "episodes.jsonl"

    @property
    def training_metrics(self) -> Path:
        return self.training / "metrics.json"

    @property
    def training_result(self) -> Path:
        return self.training / "result.json"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def evaluation(self) -> Path:
        return self.path / "evaluation"

    @property
    def analysis(self) -> Path:
        return self.path / "analysis.json"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def trinity_log(self) -> Path:
        return self.logs / "trinity.log"

    @property
    def timings(self) -> Path:
        """One file a stage, holding its seconds."""
        return self.path / "timings"

    def set_aside_results(self) -> None:
        """Before a run starts over, so that nothing of the earlier try is lost, or mistaken for the new one's."""
        results = (self.checkpoints, self.training, self.model, self.evaluation, self.analysis, self.trinity_log)
        if kept := set_aside(results, self.path / "earlier_tries"):
            log.warning("Starting over from step 0. The earlier try is kept in %s", kept)
