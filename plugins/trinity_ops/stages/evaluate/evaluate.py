"""The evaluate stage: every benchmark for each set of weights, on all replicas, with every episode kept."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import set_aside, write_atomically
from trinity_ops.records.run_folder import BASE
from trinity_ops.records.scores import SCORES_FILE, Scores, ServingSpeed
from trinity_ops.stages.evaluate.backlog import Backlog
from trinity_ops.stages.evaluate.dispatch import Dispatcher
from trinity_ops.stages.evaluate.replica import Replica
from trinity_ops.stages.evaluate.suite import EvalSuite, Target, muted_stdout
from trinity_ops.stages.serve.speed import Load
from trinity_ops.stages.serve.swap import check_swaps_are_whole
from trinity_ops.verdict import statistics

log = logging.getLogger(__name__)

AS_SERVED = "model"  # the label when no weights are swapped in


def evaluate(
    suites: Sequence[EvalSuite], target: Target, weights: Mapping[str, Path], load: Load | None = None
) -> dict[str, Scores]:
    """Score each of `weights` or, if there are none, whatever the endpoint serves. `load` times one replica."""
    check_swaps_are_whole(weights)
    for suite in suites:
        set_aside([suite.out / SCORES_FILE], suite.out / "earlier_tries")
    endpoint = target.address[:2]
    backlogs = [
        Backlog(label, suites, endpoint, target.shared_base if label == BASE else None)
        for label in weights or [AS_SERVED]
    ]
    with ExitStack() as stack:
        for backlog in backlogs:
            stack.enter_context(backlog)
        replicas = stack.enter_context(_replicas(suites, target, weights))
        # The last weights first. A server starts on the first, so loading any other proves that swaps take.
        dispatcher = Dispatcher(backlogs[::-1], target.concurrency, swaps=bool(weights))
        waits_for = " or ".join(suite.describe_wait(target) for suite in suites)
        idle = dispatcher.run(replicas, max(suite.stall_hours for suite in suites) * 3600, waits_for)
        speed = _time(idle, load) if load else None

    _warn_of_identical_weights(backlogs)
    results = {suite.name: _write_scores(suite, backlogs, speed, len(replicas)) for suite in suites}
    for backlog in backlogs:
        for kept in backlog.logs.values():
            kept.mark_finished()
    return results


@contextmanager
def _replicas(suites: Sequence[EvalSuite], target: Target, weights: Mapping[str, Path]) -> Iterator[list[Replica]]:
    addresses = [target.address, *target.more_replicas]
    on_each_node = Counter(address.node_id for address in addresses)
    targets = [
        replace(
            target,
            address=each,
            more_replicas=(),
            has_peers=len(addresses) > 1,
            replicas_on_node=on_each_node[each.node_id],
        )
        for each in addresses
    ]
    with ExitStack() as stack:
        if target.more_replicas and target.address.node_id:
            from trinity_ops.stages.evaluate.remote_replica import remote_replicas  # a lone server needs no Ray

            yield stack.enter_context(remote_replicas(suites, targets, weights))
        else:
            stack.enter_context(muted_stdout())
            yield [stack.enter_context(closing(Replica(suites, each, weights))) for each in targets]


def _time(replica: Replica, load: Load) -> ServingSpeed | None:
    try:
        speed = replica.measure_speed(load)
    except OpsError as error:
        log.warning("Cannot time the server: %s", error)  # the scores are worth more than this
        return None
    log.info("The server gives %s", speed.text())
    return speed


def _warn_of_identical_weights(backlogs: Sequence[Backlog]) -> None:
    first_with: dict[str | None, str] = {}
    for backlog in backlogs:
        if (first := first_with.setdefault(backlog.digest, backlog.label)) != backlog.label:
            log.warning("The %s and %s weights are identical", first, backlog.label)


def _write_scores(suite: EvalSuite, backlogs: Sequence[Backlog], speed: ServingSpeed | None, replicas: int) -> Scores:
    logs = [backlog.logs[suite.name] for backlog in backlogs]
    outcomes = [list(kept.finished.values()) for kept in logs]
    scores = Scores(
        success_rule=suite.success_rule,
        sampling=suite.sampling,
        models={backlog.label: backlog.scores[suite.name] for backlog in backlogs},
        change=statistics.change(outcomes[0], outcomes[-1]) if len(outcomes) > 1 else None,
        serving=speed,
        replicas=replicas,
        resumed=any(kept.resumed for kept in logs),
        unstated=sorted({name for episodes in outcomes for episode in episodes for name in episode.unstated}),
    )
    write_atomically(suite.out / SCORES_FILE, scores.model_dump_json(indent=2))
    return scores
