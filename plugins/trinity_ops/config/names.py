"""The names of our DAGs. A run that belongs to no one benchmark is published under its DAG's name."""

CHECKPOINT_RUNS, ROLLOUT_RUNS = "eval_checkpoint", "analyze_rollouts"
DIGEST_DAG = "nightly_digest"
EXPERIMENT_DAG, BISECT_DAG = "experiment", "bisect"
TRIAL_DAG = "trial"  # one run of an experiment or a bisection
TRIAL_PURPOSES = ("experiment", "bisect")


def dag_id_of(name: str) -> str:
    """Return the id of the shipped DAG that publishes its runs under `name`."""
    return name if name in (CHECKPOINT_RUNS, ROLLOUT_RUNS) else f"bench_{name}"
