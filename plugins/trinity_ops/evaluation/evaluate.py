"""The evaluate stage: every held-out task, for each set of weights, with every episode kept."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path

from trinity_ops.config.plan import Plan
from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.evaluation import statistics
from trinity_ops.evaluation.scores import SCORES_FILE, ModelScores, Scores
from trinity_ops.evaluation.settings import Sampling
from trinity_ops.evaluation.workers import workers
from trinity_ops.files import set_aside, write_atomically
from trinity_ops.serving.swap import WeightSwapper
from trinity_ops.tables import Row

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 15


def evaluate(
    plan: Plan,
    tasks: Mapping[str, list[Row]],
    sampling: Sampling,
    *,
    base_url: str,
    model: str,
    out: Path,
    weights: Mapping[str, Path],
    concurrency: int,
) -> Scores:
    """Score each of `weights` in turn on one server or, if there are none, whatever the endpoint serves."""
    labels = list(weights) or ["model"]
    swapper = WeightSwapper(base_url, model, weights) if weights else None
    if earlier := set_aside([out / SCORES_FILE, *(out / f"{label}.jsonl" for label in labels)], out / "earlier_tries"):
        log.warning("An earlier evaluation is kept in %s", earlier)
    out.mkdir(parents=True, exist_ok=True)

    outcomes, results = {}, {}
    for label in labels:
        digest = swapper.digests[label] if swapper else None
        todo = [
            (Episode(taskset=name, task=index, sample=sample, weights=digest), row)
            for name, rows in tasks.items()
            for index, row in enumerate(rows)
            for sample in range(plan.evaluation.samples)
        ]
        with (
            swapper.loaded(label) if swapper else nullcontext(),
            workers(plan, base_url, model, sampling, concurrency) as play_all,
        ):
            outcomes[label] = own = _keep(play_all(todo), len(todo), out / f"{label}.jsonl")
        results[label] = ModelScores(
            weights=digest,
            overall=statistics.score(own),
            by_taskset={name: statistics.score([o for o in own if o.taskset == name]) for name in tasks},
        )
        log.info("%s: solved %s", label, results[label].overall.solved.text(".1%"))

    change = statistics.change(outcomes[labels[0]], outcomes[labels[-1]]) if len(labels) > 1 else None
    scores = Scores(success_rule=plan.success.rule, sampling=sampling, models=results, change=change)
    write_atomically(out / SCORES_FILE, scores.model_dump_json(indent=2))
    return scores


def _keep(episodes: Iterator[Episode], total: int, path: Path) -> list[Episode]:
    """Write each episode as it ends. One that could not be played fails the stage, as a score would then be false."""
    outcomes: list[Episode] = []
    log.info("%s: playing %d episodes", path.stem, total)
    reported = time.monotonic()
    with path.open("w", encoding="utf-8", buffering=1) as file:
        for episode in episodes:
            file.write(episode.model_dump_json() + "\n")
            if episode.success is None or episode.reward is None:
                raise OpsError(
                    f"Task {episode.task} of {episode.taskset} could not be played: {episode.error} "
                    f"({len(outcomes)} of {total} episodes finished, and are in {path})"
                )
            outcomes.append(episode.model_copy(update={"messages": [], "metrics": {}}))  # those are on disk
            if time.monotonic() - reported > PROGRESS_SECONDS:
                log.info("%s: %d/%d episodes", path.stem, len(outcomes), total)
                reported = time.monotonic()
    return outcomes
