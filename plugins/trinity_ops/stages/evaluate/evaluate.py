"""The evaluate stage: every benchmark for each set of weights, on one server, with every episode kept."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import json_digest, set_aside, write_atomically
from trinity_ops.records.episode import Episode
from trinity_ops.records.run_folder import BASE
from trinity_ops.records.scores import SCORES_FILE, ModelScores, Score, Scores, ServingSpeed
from trinity_ops.stages.evaluate.at_k import at_k
from trinity_ops.stages.evaluate.episode_log import EpisodeLog
from trinity_ops.stages.evaluate.shared_episodes import sharing
from trinity_ops.stages.evaluate.suite import EvalSuite, Target
from trinity_ops.stages.serve import restarts
from trinity_ops.stages.serve.speed import Load, measure_speed
from trinity_ops.stages.serve.swap import WeightSwapper, WrongWeights
from trinity_ops.verdict import statistics

log = logging.getLogger(__name__)

AS_SERVED = "model"  # the label when no weights are swapped in

_Logs = dict[str, dict[str, EpisodeLog]]  # by the weights' label, then by suite


def evaluate(
    suites: Sequence[EvalSuite], target: Target, weights: Mapping[str, Path], load: Load | None = None
) -> dict[str, Scores]:
    """Score each of `weights` in turn or, if there are none, whatever the endpoint serves. `load` times the server."""
    swapper = WeightSwapper(weights) if weights else None
    digests: Mapping[str, str | None] = swapper.digests if swapper else {AS_SERVED: None}
    logs: _Logs = {label: {} for label in digests}
    for suite in suites:
        set_aside([suite.out / SCORES_FILE], suite.out / "earlier_tries")
        for label, digest in digests.items():
            identity = json_digest([suite.settings, digest or [target.base_url, target.model]])
            logs[label][suite.name] = EpisodeLog(suite.out / f"{label}.jsonl", suite.episodes, identity)

    speed = _run_through_restarts(suites, logs, target, swapper, digests, load)
    results = {}
    for suite in suites:
        own = {label: logs[label][suite.name] for label in digests}
        outcomes = [list(each.finished.values()) for each in own.values()]
        results[suite.name] = scores = Scores(
            success_rule=suite.success_rule,
            sampling=suite.sampling,
            models={label: _model_scores(each, digests[label]) for label, each in own.items()},
            change=statistics.change(outcomes[0], outcomes[-1]) if len(outcomes) > 1 else None,
            serving=speed,
            resumed=any(each.resumed for each in own.values()),
            unstated=sorted({name for episodes in outcomes for episode in episodes for name in episode.unstated}),
        )
        write_atomically(suite.out / SCORES_FILE, scores.model_dump_json(indent=2))
    for each in _every(logs):
        each.close()
    return results


def _every(logs: _Logs) -> list[EpisodeLog]:
    return [each for own in logs.values() for each in own.values()]


def _run_through_restarts(
    suites: Sequence[EvalSuite],
    logs: _Logs,
    target: Target,
    swapper: WeightSwapper | None,
    digests: Mapping[str, str | None],
    load: Load | None,
) -> ServingSpeed | None:
    target = replace(target, model=restarts.current_name(target.base_url, target.model))
    while True:
        failure, speed = None, None
        try:
            if swapper:
                swapper.identify(target.base_url, target.model)
            for label, digest in digests.items():
                with ExitStack() as stack:
                    if label == BASE and target.shared_base:
                        for kept in logs[label].values():
                            stack.enter_context(sharing(kept, digest, target.shared_base))
                    _run_missing(suites, logs[label], target, swapper, label, digest)
            speed = measure_speed(target.base_url, target.model, load) if load else None
        except OpsError as error:
            failure = error
        troubled = failure or any(each.errors for each in _every(logs))
        if not troubled or (name := restarts.current_name(target.base_url, target.model)) == target.model:
            if failure:
                raise failure
            return speed
        log.warning("The server died and came back. Resuming")
        target = replace(target, model=name)
        for each in _every(logs):
            each.forget_errors()


def _run_missing(
    suites: Sequence[EvalSuite],
    logs: Mapping[str, EpisodeLog],
    target: Target,
    swapper: WeightSwapper | None,
    label: str,
    digest: str | None,
) -> None:
    if not (todo := [suite for suite in suites if not logs[suite.name].is_full]):
        return
    try:
        with swapper.loaded(label) if swapper else nullcontext():
            for suite in todo:
                kept = logs[suite.name]
                if not suite.can_resume:
                    kept.discard()
                log.info("%s: running %d episodes of %s", label, suite.episodes - len(kept.finished), suite.name)
                with closing(suite.run(target, label, set(kept.finished))) as episodes:
                    kept.add(episodes, digest)
                log.info("%s: solved %s", label, _model_scores(kept, digest).overall.solved.text(".1%"))
    except WrongWeights:
        for suite in todo:
            logs[suite.name].discard()  # there is no telling which weights made them
        raise


def _model_scores(kept: EpisodeLog, digest: str | None) -> ModelScores:
    outcomes = [*kept.finished.values(), *kept.errors]
    tasksets = sorted({outcome.taskset for outcome in kept.finished.values()})
    return ModelScores(
        weights=digest,
        overall=_score(outcomes),
        by_taskset={name: _score([each for each in outcomes if each.taskset == name]) for name in tasksets},
    )


def _score(attempts: Sequence[Episode]) -> Score:
    return statistics.score(attempts).model_copy(update={"at_k": at_k(attempts)})
