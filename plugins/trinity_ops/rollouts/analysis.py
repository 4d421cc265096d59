"""The analyze stage: how many episodes succeeded, and in how many turns."""

import logging
from collections import Counter
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from trinity_ops.config.benchmark import Success
from trinity_ops.config.run import Run
from trinity_ops.errors import OpsError
from trinity_ops.files import write_atomically
from trinity_ops.rollouts.readers import read_episodes

log = logging.getLogger(__name__)


class Turns(BaseModel):
    """Episodes by their number of turns."""

    success: dict[int, int]
    failure: dict[int, int]


class Analysis(BaseModel):
    episodes: int  # those that were played to the end
    successes: int
    success_rule: str
    errors: int
    verifier_timeouts: int
    turns: Turns

    def text(self) -> str:
        if not self.episodes:
            return f"no finished episodes, and {self.errors} errors"
        solved = f"{self.successes} of {self.episodes} episodes solved ({self.successes / self.episodes:.1%})"
        errors = f"; {self.errors} more could not be played" if self.errors else ""
        lines = [f"{solved}, success rule: {self.success_rule}{errors}", f"{'turns':>7}{'solved':>9}{'failed':>9}"]
        for turns in sorted(self.turns.success | self.turns.failure):
            lines.append(f"{turns:>7}{self.turns.success.get(turns, 0):>9}{self.turns.failure.get(turns, 0):>9}")
        return "\n".join(lines)


RUN_ANALYSIS = TypeAdapter(dict[str, Analysis])


def analyze_file(path: Path, success: Success | None = None) -> Analysis:
    rule, episodes = read_episodes(path, success)
    turns: dict[bool | None, Counter[int]] = {True: Counter(), False: Counter(), None: Counter()}
    timeouts = 0
    for episode in episodes:
        timeouts += episode.verifier_timed_out
        turns[episode.success][episode.turns] += 1
    return Analysis(
        episodes=turns[True].total() + turns[False].total(),
        successes=turns[True].total(),
        success_rule=rule,
        errors=turns[None].total(),
        verifier_timeouts=timeouts,
        turns=Turns(success=dict(sorted(turns[True].items())), failure=dict(sorted(turns[False].items()))),
    )


def analyze_run(run: Run) -> dict[str, Analysis]:
    """The training episodes, and the evaluation episodes of each set of weights. Kept in the run folder too."""
    dumps = {path.stem: path for path in sorted(run.folder.evaluation.glob("*.jsonl"))}
    if run.folder.training_episodes.exists():
        dumps = {"training": run.folder.training_episodes} | dumps
    if not dumps:
        raise OpsError(f"The run {run.path} has no episodes yet. Train or evaluate first.")
    found = {name: analyze_file(path, run.plan.success) for name, path in dumps.items()}
    write_atomically(run.folder.analysis, RUN_ANALYSIS.dump_json(found, indent=2).decode())
    for name, analysis in found.items():
        log.info("%s: %d of %d episodes solved", name, analysis.successes, analysis.episodes)
    return found
