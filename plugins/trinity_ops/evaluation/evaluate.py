"""The evaluate stage: every benchmark for each set of weights, on one server, with every episode kept."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from trinity_ops.errors import OpsError
from trinity_ops.evaluation import statistics
from trinity_ops.evaluation.episode_log import EpisodeLog
from trinity_ops.evaluation.exam import Exam, Target
from trinity_ops.evaluation.scores import SCORES_FILE, ModelScores, Scores
from trinity_ops.files import json_digest, set_aside, write_atomically
from trinity_ops.serving import restarts
from trinity_ops.serving.speed import Load, ServingSpeed, measure_speed
from trinity_ops.serving.swap import WeightSwapper, WrongWeights

log = logging.getLogger(__name__)

AS_SERVED = "model"  # the label when no weights are swapped in

_Logs = dict[str, dict[str, EpisodeLog]]  # by the weights' label, then by exam


def evaluate(
    exams: Sequence[Exam], target: Target, weights: Mapping[str, Path], load: Load | None = None
) -> dict[str, Scores]:
    """Score each of `weights` in turn or, if there are none, whatever the endpoint serves. `load` times the server."""
    swapper = WeightSwapper(weights) if weights else None
    digests: Mapping[str, str | None] = swapper.digests if swapper else {AS_SERVED: None}
    logs: _Logs = {label: {} for label in digests}
    for exam in exams:
        set_aside([exam.out / SCORES_FILE], exam.out / "earlier_tries")
        for label, digest in digests.items():
            identity = json_digest([exam.settings, digest or [target.base_url, target.model]])
            logs[label][exam.name] = EpisodeLog(exam.out / f"{label}.jsonl", exam.episodes, identity)

    speed = _play_through_restarts(exams, logs, target, swapper, digests, load)
    results = {}
    for exam in exams:
        own = {label: logs[label][exam.name] for label in digests}
        played = [list(each.finished.values()) for each in own.values()]
        results[exam.name] = scores = Scores(
            success_rule=exam.success_rule,
            sampling=exam.sampling,
            models={label: _model_scores(each, digests[label]) for label, each in own.items()},
            change=statistics.change(played[0], played[-1]) if len(played) > 1 else None,
            serving=speed,
            resumed=any(each.resumed for each in own.values()),
        )
        write_atomically(exam.out / SCORES_FILE, scores.model_dump_json(indent=2))
    for each in _every(logs):
        each.close()
    return results


def _every(logs: _Logs) -> list[EpisodeLog]:
    return [each for own in logs.values() for each in own.values()]


def _play_through_restarts(
    exams: Sequence[Exam],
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
                _play(exams, logs[label], target, swapper, label, digest)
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


def _play(
    exams: Sequence[Exam],
    logs: Mapping[str, EpisodeLog],
    target: Target,
    swapper: WeightSwapper | None,
    label: str,
    digest: str | None,
) -> None:
    if not (todo := [exam for exam in exams if not logs[exam.name].is_full]):
        return
    try:
        with swapper.loaded(label) if swapper else nullcontext():
            for exam in todo:
                kept = logs[exam.name]
                log.info("%s: playing %d episodes of %s", label, exam.episodes - len(kept.finished), exam.name)
                with closing(exam.play(target, label, set(kept.finished))) as episodes:
                    kept.add(episodes, digest)
                log.info("%s: solved %s", label, _model_scores(kept, digest).overall.solved.text(".1%"))
    except WrongWeights:
        for exam in todo:
            logs[exam.name].discard()  # there is no telling which weights played them
        raise


def _model_scores(kept: EpisodeLog, digest: str | None) -> ModelScores:
    outcomes = [*kept.finished.values(), *kept.errors]
    tasksets = sorted({outcome.taskset for outcome in kept.finished.values()})
    return ModelScores(
        weights=digest,
        overall=statistics.score(outcomes),
        by_taskset={name: statistics.score([each for each in outcomes if each.taskset == name]) for name in tasksets},
    )
