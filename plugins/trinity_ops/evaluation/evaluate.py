"""The evaluate stage: every held-out task, for each set of weights, with every episode kept."""

import logging
import os
import time
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import openai

from trinity_ops.config.plan import Plan
from trinity_ops.config.tasksets import Row
from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.evaluation import statistics
from trinity_ops.evaluation.player import Player
from trinity_ops.evaluation.scores import SCORES_FILE, ModelScores, Scores
from trinity_ops.evaluation.settings import Sampling
from trinity_ops.evaluation.statistics import Outcome
from trinity_ops.files import set_aside, write_atomically
from trinity_ops.processes import LOOPBACK
from trinity_ops.serving.swap import WeightSwapper

log = logging.getLogger(__name__)

REQUEST_SECONDS = 1800
PROGRESS_SECONDS = 15
# Not OPENAI_API_KEY, which would then be sent to whatever endpoint is named.
KEY_VARIABLE = "TRINITY_OPS_API_KEY"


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
    client = openai.OpenAI(
        base_url=base_url,
        api_key=os.environ.get(KEY_VARIABLE, "none"),
        timeout=REQUEST_SECONDS,
        max_retries=3,
        http_client=openai.DefaultHttpxClient(trust_env=urlsplit(base_url).hostname != LOOPBACK),  # past any proxy
    )
    player = Player(plan, client, model, sampling)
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
        with swapper.loaded(label) if swapper else nullcontext(), closing(_play(player, todo, concurrency)) as played:
            outcomes[label] = own = _keep(played, len(todo), out / f"{label}.jsonl")
        results[label] = ModelScores(
            weights=digest,
            overall=statistics.score(own),
            by_taskset={name: statistics.score([o for o in own if o.taskset == name]) for name in tasks},
        )
        log.info("%s: solved %s", label, results[label].overall.solved.text(".1%"))

    change = statistics.change(outcomes[labels[0]], outcomes[labels[-1]]) if len(labels) > 1 else None
    scores = Scores(success_rule=str(plan.success), sampling=sampling, models=results, change=change)
    write_atomically(out / SCORES_FILE, scores.model_dump_json(indent=2))
    return scores


def _play(player: Player, todo: list[tuple[Episode, Row]], concurrency: int) -> Generator[Episode, None, None]:
    # Threads, because most workflows block on `chat`.
    pool = ThreadPoolExecutor(concurrency)
    try:
        for finished in as_completed(pool.submit(player.play, *item) for item in todo):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _keep(episodes: Iterator[Episode], total: int, path: Path) -> list[Outcome]:
    """Write each episode as it ends. One that could not be played fails the stage, as a score would then be false."""
    outcomes: list[Outcome] = []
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
            outcomes.append(Outcome(episode.taskset, episode.task, episode.success, episode.reward))
            if time.monotonic() - reported > PROGRESS_SECONDS:
                log.info("%s: %d/%d episodes", path.stem, len(outcomes), total)
                reported = time.monotonic()
    return outcomes
