"""The names of our DAGs, tasks and XComs. A run that belongs to no one benchmark is published under its DAG's name."""

CHECKPOINT_RUNS, ROLLOUT_RUNS = "eval_checkpoint", "analyze_rollouts"
DIGEST_DAG = "nightly_digest"
EXPERIMENT_DAG, BISECT_DAG = "experiment", "bisect"
TRIAL_DAG = "trial"  # one run of an experiment or a bisection
TRIAL_PURPOSES = ("experiment", "bisect")
PLAN_TASK, TRIALS_TASK = "plan", "trials"  # of an experiment or a bisection

PROGRESS = "progress"  # a job's latest line
CAUSE = "cause"  # why a task failed
TAGS = "tags"  # from the first task to the verdict: the run's purpose, group and label
CODE = "pinned_code"  # likewise, the commits that it resolved
STUDY = "study"  # `<benchmark>/<id>`, for the page in the DAG run's tab
TEXT = "text"  # a verdict as lines, which a regression does not keep from being pushed
OUTCOME = "outcome"  # and as JSON


def dag_id_of(name: str) -> str:
    """Return the id of the shipped DAG that publishes its runs under `name`."""
    return name if name in (CHECKPOINT_RUNS, ROLLOUT_RUNS) else f"bench_{name}"
