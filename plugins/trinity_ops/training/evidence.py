"""Whether a training run really did its work. Trinity's exit status is 0 either way."""

import math
from itertools import count

from trinity_ops.config.plan import Plan
from trinity_ops.config.trinity_config import count_batches, count_steps
from trinity_ops.errors import OpsError
from trinity_ops.training.metrics import StepMetrics

# A few lost rollouts or skipped updates are normal. Past this share, the run is not the benchmark any more.
MAX_LOST_SHARE = 0.05


def check_training(plan: Plan, rows: int, trainer: StepMetrics, explorer: StepMetrics, episodes: int) -> int:
    """Return the steps trained. `rows` counts the training tasks, and `episodes` the rollouts that were not lost."""
    steps = next(step for step in count() if step + 1 not in trainer)
    if not steps or steps < (due := _steps_due(plan, rows, explorer)):
        raise OpsError(f"Trinity ended after {steps} of {due if steps else count_steps(plan, rows)} steps")

    skipped = sum(not math.isfinite(metrics.get("actor/grad_norm", 0)) for metrics in trainer.values())
    if skipped > MAX_LOST_SHARE * steps:
        raise OpsError(f"The gradient was NaN or infinite in {skipped} of {steps} steps, which changed no weights")

    versions = {step: m["rollout/model_version"] for step, m in explorer.items() if "rollout/model_version" in m}
    if not versions:
        raise OpsError("Trinity's explorer reported no rollouts")
    last = max(versions)
    if versions[last] < (expected := _version_due(plan, last)):
        raise OpsError(
            f"The rollouts of step {last} came from the weights of step {versions[last]:.0f}, not {expected} or later: "
            "the weight sync did not keep up"
        )

    asked = last * plan.episodes_a_batch
    if asked - episodes > MAX_LOST_SHARE * asked:
        raise OpsError(f"{asked - episodes} of {asked} rollouts failed or timed out")
    return steps


def _steps_due(plan: Plan, rows: int, explorer: StepMetrics) -> int:
    """Trinity also ends normally when its explorer stops early, so that must have played every batch."""
    made = int(sum(metrics.get("experience_pipeline/experience_count", 0) for metrics in explorer.values()))
    if max(explorer, default=0) >= count_batches(plan, rows):
        filled = made // plan.train_batch_size  # fewer if some rollouts were lost, more if each gave several
    else:
        filled = max(made // plan.train_batch_size + 1, count_steps(plan, rows))
    return min(filled, plan.count("trainer.total_steps", max(filled, 1)))


def _version_due(plan: Plan, rollout_step: int) -> int:
    """The oldest weights that the rollouts of a step may come from."""
    interval = plan.count("synchronizer.sync_interval", 1)
    behind = max(0, rollout_step - 1 - int(plan.trinity.get("synchronizer.sync_offset") or 0))
    syncs = behind // plan.count("synchronizer.explorer_sync_interval", interval)
    if plan.trinity.get("synchronizer.sync_style", "fixed") == "fixed":
        return int(syncs * plan.count("synchronizer.trainer_sync_interval", interval))
    return 1 if syncs > 4 else 0  # the other styles promise no pace, only that the weights move
