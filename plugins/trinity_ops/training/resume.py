"""Put a crashed run back to its last sound checkpoint, the trainer and the explorer together.

Left alone, Trinity resumes each from its own place. The explorer's is later, so the run ends short, and normally.
"""

import json
import logging
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from trinity_ops.checkpoints.folders import is_whole, rank_files
from trinity_ops.config.plan import Plan
from trinity_ops.config.run import Run
from trinity_ops.errors import OpsError
from trinity_ops.files import file_in_making, set_aside, write_atomically
from trinity_ops.rollouts.formats.json_lines import Row, json_rows
from trinity_ops.training.metrics import StepMetrics, read_metrics

log = logging.getLogger(__name__)

_KEPT = "kept_metrics.json"  # of the steps before a resume, whose logs are set aside


@dataclass
class Progress:
    trainer: StepMetrics = field(default_factory=dict)
    explorer: StepMetrics = field(default_factory=dict)

    @classmethod
    def of(cls, job: Path) -> "Progress":
        kept = json.loads((job / _KEPT).read_bytes()) if (job / _KEPT).exists() else {}
        return cls(
            *(
                {int(step): each for step, each in kept.get(role, {}).items()}
                | read_metrics(job / "log" / f"{role}.log")
                for role in ("trainer", "explorer")
            )
        )

    def as_json(self) -> str:
        return json.dumps({"trainer": self.trainer, "explorer": self.explorer})


def rewind(run: Run, job: Path) -> int:
    """Return the step that training goes on from. Nothing of the failed try is deleted."""
    folder, progress = run.folder, Progress.of(job)
    step = batch = 0
    if not folder.training_metrics.exists():  # a run that got to its end is being asked to start over
        # Only a save in the usual course of a step is timed. The one that follows a crash holds the step before.
        saved = [step for step, metrics in progress.trainer.items() if "time/save_checkpoint" in metrics]
        whole = (step for step in sorted(saved, reverse=True) if _is_whole(job / f"global_step_{step}"))
        step, batch = next(((s, b) for s in whole if (b := _batch_at(run.plan, s, progress.explorer))), (0, 0))
    if not step:
        folder.set_aside_results()
        folder.training.mkdir()
        return 0

    kept = Progress(
        {each: metrics for each, metrics in progress.trainer.items() if each <= step},
        {each: metrics for each, metrics in progress.explorer.items() if each <= batch},
    )
    write_atomically(job / _KEPT, kept.as_json())
    later = [path for path in job.glob("global_step_*") if int(path.name.rpartition("_")[2]) > step]
    earlier = set_aside([*later, job / "log", job / "buffer", folder.trinity_log], folder.earlier_tries)
    for tracker in ("latest_checkpointed_iteration.txt", "latest_state_dict_iteration.txt"):
        write_atomically(job / tracker, str(step))
    place = {
        "latest_iteration": batch,
        "taskset_states": [{"current_index": batch * run.plan.count("buffer.batch_size", 1)}],
    }
    write_atomically(job / "explorer_meta.json", json.dumps(place))
    write_atomically(job / "trainer_meta.json", json.dumps({"latest_iteration": step}))
    if (dump := folder.training_episodes).exists():
        with file_in_making(dump) as shorter:
            with shorter.open("w", encoding="utf-8") as file:
                rows = json_rows(dump, [], Row)
                file.writelines(json.dumps(row) + "\n" for row in rows if row["eid"]["batch"] <= batch)
            dump.rename((earlier or folder.earlier_tries) / dump.name)
    log.warning("Resuming from the checkpoint of step %d. What came after it is kept in %s", step, earlier)
    return step


def _is_whole(checkpoint: Path) -> bool:
    """Trinity saves in the background, so a step can be logged before its files are written."""
    try:
        models = [file for part in {checkpoint / "actor", *checkpoint.glob("critic")} for file in rank_files(part)]
        others = (
            file.with_name(file.name.replace("model", kind)) for file in models for kind in ("optim", "extra_state")
        )
        return all(map(is_whole, others))
    except (OpsError, FileNotFoundError):
        return False


def _batch_at(plan: Plan, step: int, explorer: StepMetrics) -> int:
    """The explorer's place when the trainer had taken `step` steps. Zero if the two could not get back in step."""
    interval = plan.count("synchronizer.sync_interval", 1)
    trainers, explorers = (
        plan.count(f"synchronizer.{side}_sync_interval", interval) for side in ("trainer", "explorer")
    )
    if step % trainers or int(plan.trinity.get("synchronizer.sync_offset") or 0) % explorers:
        return 0  # each would wait for the other at its next sync
    used = step * plan.train_batch_size
    made = accumulate(explorer[each].get("experience_pipeline/experience_count", 0) for each in sorted(explorer))
    batch = min(sum(total <= used for total in made), used // plan.episodes_a_batch)
    return batch - batch % explorers
