"""Whether a training run really did its work. Trinity's exit status is 0 either way."""

import math

from trinity_ops.config.plan import Plan
from trinity_ops.errors import OpsError
from trinity_ops.training.metrics import StepMetrics

# A few lost rollouts or skipped updates are normal. Past this share, the run is not the benchmark any more.
MAX_LOST_SHARE = 0.05


def check_training(plan: Plan, steps: int, trainer: StepMetrics, explorer: StepMetrics, episodes: int) -> None:
    """`episodes` is the number of rollouts that reached the trainer's buffer."""
    done = sum(step in trainer for step in range(1, steps + 1))
    if done < steps:
        raise OpsError(f"Trinity ended after {done} of {steps} steps")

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

    asked = last * plan.count("buffer.batch_size", 1) * plan.count("algorithm.repeat_times", 1)
    if asked - episodes > MAX_LOST_SHARE * asked:
        raise OpsError(f"{asked - episodes} of {asked} rollouts failed or timed out")


def _version_due(plan: Plan, rollout_step: int) -> int:
    """The oldest weights that the rollouts of a step may come from."""
    interval = plan.count("synchronizer.sync_interval", 1)
    behind = max(0, rollout_step - 1 - plan.trinity.get("synchronizer.sync_offset", 0))
    syncs = behind // plan.count("synchronizer.explorer_sync_interval", interval)
    if plan.trinity.get("synchronizer.sync_style", "fixed") == "fixed":
        return int(syncs * plan.count("synchronizer.trainer_sync_interval", interval))
    return 1 if syncs > 4 else 0  # the other styles promise no pace, only that the weights move
