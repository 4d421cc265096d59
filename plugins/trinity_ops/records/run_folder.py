"""The folder that a run's stages share on the cluster, and the run's name."""

import hashlib
import logging
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from trinity_ops.base.files import set_aside

log = logging.getLogger(__name__)

RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
BASE, TRAINED = "base", "trained"  # the labels of a benchmark run's two sets of weights


def make_run_id(started: datetime, identity: str) -> str:
    """Return `<timestamp>-<id>`, which sorts by time, and is the same for every retry of one run."""
    return f"{started.astimezone(UTC):%Y%m%d-%H%M%S}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def started_at(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)


def _in_natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        """What configure resolved. Later stages take their settings from here."""
        return self.path / "run.json"

    @property
    def code(self) -> Path:
        """The commit or the version of each package under test, once it has been resolved."""
        return self.path / "code.json"

    @property
    def trinity_config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def training_tasks(self) -> Path:
        """Alone in its folder, because Trinity reads the folder."""
        return self.path / "tasks" / "train" / "train.jsonl"

    @property
    def held_out_tasks(self) -> Path:
        return self.path / "tasks" / "held_out"

    @property
    def cache(self) -> Path:
        """For files that tasks name. All runs share it, and as it is in the run root, so do all nodes."""
        return self.path.parent / "cache"

    @property
    def base_episodes(self) -> Path:
        """Where trials leave the base model's episodes for each other."""
        return self.cache / "base_episodes"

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
    def metrics_log(self) -> Path:
        """A folder whose files grow as training goes."""
        return self.training / "metrics"

    @property
    def training_finished(self) -> Path:
        """An empty marker: Trinity ran to its end, so the next try starts over and does not resume."""
        return self.training / "finished"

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
    def models(self) -> Path:
        """For a run that evaluates several steps."""
        return self.path / "models"

    @property
    def evaluation(self) -> Path:
        return self.path / "evaluation"

    @property
    def analysis(self) -> Path:
        return self.path / "analysis.json"

    @property
    def episode_table(self) -> Path:
        return self.path / "episodes.parquet"

    def dumps(self) -> dict[str, Path]:
        """Return the training episodes, and the evaluation episodes of each set of weights."""
        files = sorted([*self.evaluation.glob("*.jsonl"), *self.evaluation.glob("*/*.jsonl")], key=_in_natural_order)
        found = {str(path.relative_to(self.evaluation).with_suffix("")): path for path in files}
        return ({"training": self.training_episodes} if self.training_episodes.exists() else {}) | found

    def artifacts(self) -> dict[str, Path]:
        """Return the files that are published, by name, but for the logs."""
        files = [self.trinity_config, self.training_metrics, self.training_episodes, self.episode_table]
        files += [*self.model.glob("[!.]*"), *self.evaluation.glob("[!.]*"), *self.evaluation.glob("*/[!.]*")]
        return {str(path.relative_to(self.path)): path for path in sorted(files) if path.is_file()}

    @property
    def masked_digests(self) -> Path:
        """One file for each artifact that held a secret. It is named by its digest, and holds the published one."""
        return self.path / "masked_digests"

    @property
    def earlier_tries(self) -> Path:
        return self.path / "earlier_tries"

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

    def stage_seconds(self) -> dict[str, float]:
        """Return the time of each stage that has ended, in the order that they did."""
        files = sorted(self.timings.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
        return {path.name: float(path.read_text()) for path in files}

    def set_aside_results(self) -> None:
        """Move an earlier try's results away, so that none is lost or mistaken for the new try's."""
        starts = "Starting over from step 0" if self.training.exists() else "Starting over"
        of_training = (self.checkpoints, self.training, self.trinity_log)
        if kept := set_aside(
            (*of_training, self.model, self.models, self.evaluation, self.analysis), self.earlier_tries
        ):
            log.warning("%s. The earlier try is kept in %s", starts, kept)
