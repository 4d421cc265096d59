"""Go through one part of a dump, keeping a few numbers for each episode and none of its text."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinity_ops.records.dump import Batch, numbering
from trinity_ops.records.episode import Episode

EXAMPLES = 2  # of each outcome
OUTCOMES = (True, False, None)


@dataclass
class Tally:
    """What the analysis needs of one part of a dump. The arrays leave out the episodes that could not be run."""

    errors: int
    kinds: Counter[tuple[bool | None, int | None, bool | None, bool]]  # by success, turns, truncated and timed out
    lengths: dict[str, Counter[int]]  # by unit
    examples: dict[bool | None, list[Episode]]
    responses: NDArray[np.int64]  # a fingerprint of each that is not empty
    steps: list[int | None]  # as they first appear
    # For each group of each batch:
    group_keys: NDArray[np.int64]  # a fingerprint, as a group may go on in another batch
    group_steps: NDArray[np.int64]  # its place in `steps`
    # For each episode:
    groups: NDArray[np.int64]  # its group's place
    judged: NDArray[np.bool_]
    solved: NDArray[np.bool_]
    rewards: NDArray[np.float64]  # NaN where unknown


def tally_of(batches: Iterable[Batch]) -> Tally:
    """Note down the columns of the batches, for NumPy to add up."""
    kind_places, step_places = numbering(), numbering()
    kinds, groups, group_keys, group_steps, responses = (array("q") for _ in range(5))
    tokens, characters, rewards, errors = Counter[Any](), Counter[int](), array("d"), 0
    examples: dict[bool | None, list[Episode]] = {outcome: [] for outcome in OUTCOMES}
    for batch in batches:
        errors += batch.errors
        own_kinds = zip(batch.successes, batch.turns, batch.truncated, batch.verifier_timed_out, strict=True)
        kinds.fromlist([kind_places[kind] for kind in own_kinds])
        earlier_groups = len(group_keys)
        groups.fromlist([earlier_groups + place for place in batch.group_places])
        group_keys.fromlist([hash(repr(group)) for group in batch.groups])
        group_steps.fromlist([step_places[step] for step, _ in batch.groups])
        rewards.fromlist([math.nan if reward is None else reward for reward in batch.rewards])
        tokens.update(batch.response_tokens)
        own_responses = batch.responses()
        texts = list(filter(None, own_responses))
        characters.update(map(len, texts))
        responses.fromlist(list(map(hash, texts)))
        _add_examples(examples, batch, own_responses)
    del tokens[None]
    return Tally(
        errors=errors,
        kinds=Counter(dict(zip(kind_places, np.bincount(kinds).tolist(), strict=True))),
        lengths={"tokens": tokens, "characters": characters},
        examples=examples,
        responses=np.asarray(responses),
        steps=list(step_places),
        group_keys=np.asarray(group_keys),
        group_steps=np.asarray(group_steps),
        groups=np.asarray(groups),
        judged=np.array([success is not None for success, *_ in kind_places], bool)[kinds],
        solved=np.array([bool(success) for success, *_ in kind_places], bool)[kinds],
        rewards=np.asarray(rewards),
    )


def _add_examples(examples: dict[bool | None, list[Episode]], batch: Batch, responses: list[str | None]) -> None:
    for outcome, own in examples.items():
        if len(own) < EXAMPLES and outcome in batch.successes:
            places = [place for place, text in enumerate(responses) if text and batch.successes[place] == outcome]
            own += map(batch.episode_at, places[: EXAMPLES - len(own)])
