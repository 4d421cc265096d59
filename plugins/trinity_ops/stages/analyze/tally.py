"""Add up the tallies of a dump's parts to its analysis."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinity_ops.base.fingerprints import count_distinct
from trinity_ops.base.processes.forked import map_forked
from trinity_ops.records.analysis import Analysis, Example, Groups, Lengths, Step, TurnCounts, all_on_turn_one
from trinity_ops.records.dump import Dump, numbering
from trinity_ops.records.episode import Episode
from trinity_ops.stages.analyze.part_tally import EXAMPLES, OUTCOMES, Tally, tally_of

SAME_REWARD = 1e-6


class _Bins:
    """The episodes of all parts, added up by group and by step."""

    def __init__(self, tallies: Sequence[Tally]) -> None:
        keys, places = np.unique(np.concatenate([each.group_keys for each in tallies]), return_inverse=True)
        self.steps = numbering()
        self._step = np.zeros(len(keys), np.int64)
        self._episodes, self._judged, self._solved, self._rewarded = np.zeros((4, len(keys)), np.int64)
        self._lowest, self._highest = np.full(len(keys), math.inf), np.full(len(keys), -math.inf)
        step_places = [np.array([self.steps[step] for step in each.steps], np.int64) for each in tallies]
        self._step_rewards = np.zeros(len(self.steps))
        group_places = np.split(places, np.cumsum([len(each.group_keys) for each in tallies])[:-1])
        with np.errstate(all="ignore"):  # huge rewards add up to infinity
            for tally, own_steps, own_groups in zip(tallies, step_places, group_places, strict=True):
                self._step[own_groups] = own_steps[tally.group_steps]
                self._add(tally, own_groups[tally.groups])
            self._is_flat = self._highest - self._lowest <= SAME_REWARD

    def _add(self, tally: Tally, groups: NDArray[np.int64]) -> None:
        np.add.at(self._episodes, groups, 1)
        np.add.at(self._judged, groups[tally.judged], 1)
        np.add.at(self._solved, groups[tally.solved], 1)
        is_known = ~np.isnan(tally.rewards)
        groups = groups[is_known]
        rewards = tally.rewards[is_known].view(np.float64)  # `at` is many times as slow with an unpickled type
        np.add.at(self._rewarded, groups, 1)
        np.minimum.at(self._lowest, groups, rewards)
        np.maximum.at(self._highest, groups, rewards)
        np.add.at(self._step_rewards, self._step[groups], rewards)  # one by one, so the parts' sizes change no digit

    def rewarded(self) -> int:
        return int(self._rewarded.sum())

    def mean_reward(self) -> float | None:
        return sum(self._step_rewards.tolist()) / self.rewarded() if self.rewarded() else None

    def outcomes(self) -> Counter[tuple[int, int]]:
        """Count the groups by their episodes of known outcome, and their successes."""
        known = self._judged > 0
        return Counter(zip(self._judged[known].tolist(), self._solved[known].tolist(), strict=True))

    def groups(self) -> Groups | None:
        compared = self._rewarded > 1
        return _groups(int(compared.sum()), int(self._is_flat[compared].sum()))

    def trend(self) -> list[Step]:
        has_several = self._rewarded > 1
        episodes, judged, solved, rewarded, compared, flat = map(
            self._by_step,
            (self._episodes, self._judged, self._solved, self._rewarded, has_several, has_several & self._is_flat),
        )
        rewards = self._step_rewards.tolist()
        return [
            Step(
                step=step,
                episodes=episodes[place],
                solved=solved[place] / episodes[place],
                reward=rewards[place] / rewarded[place] if rewarded[place] else None,
                groups=_groups(compared[place], flat[place]),
            )
            for step, place in sorted(each for each in self.steps.items() if each[0] is not None and judged[each[1]])
        ]

    def _by_step(self, by_group: NDArray[Any]) -> list[int]:
        return list(np.bincount(self._step, by_group).astype(int).tolist())


def _groups(compared: int, flat: int) -> Groups | None:
    return Groups(count=compared, no_reward_spread=flat) if compared else None


def analyze_dump(dump: Dump, name: str = "the dump") -> Analysis:
    """Analyse a dump, reading its parts side by side. A part that `tally_of` has digested is not read again."""
    parts = dump.divided()
    unread = [part for part in parts if not part.digest]
    read = iter(map_forked(lambda part, _: tally_of(part.batches()), unread, name))
    return analysis_of(dump, [part.digest or next(read) for part in parts])


def analysis_of(dump: Dump, tallies: Sequence[Tally]) -> Analysis:
    """Return the analysis of a dump from the tallies of its parts, in their order."""
    turns: dict[bool | None, Counter[int | None]] = {outcome: Counter() for outcome in OUTCOMES}
    examples: dict[bool | None, list[Episode]] = {outcome: [] for outcome in OUTCOMES}
    lengths = defaultdict[str, Counter[int]](Counter)
    truncations, timeouts, partly_rewarded = Counter[bool | None](), 0, 0
    for tally in tallies:
        for (success, taken, truncated, timed_out), number in tally.kinds.items():
            turns[success][taken] += number
            truncations[truncated] += number
            timeouts += timed_out * number
        for unit, counts in tally.lengths.items():
            lengths[unit].update(counts)
        for success, own in tally.examples.items():
            examples[success] += own
        partly_rewarded += int(np.count_nonzero((tally.rewards > 0) & (tally.rewards < 1)))
    bins, responses = _Bins(tallies), np.concatenate([each.responses for each in tallies])

    episodes = sum(each.total() for each in turns.values())
    solved, unknown = turns[True].total(), turns[None].total()
    successes = None if unknown == episodes > 0 else solved
    if dump.stored_share is not None:
        successes = round(dump.stored_share * episodes)
    notes = list(dump.notes)
    if 0 < unknown < episodes:
        notes.append(f"The outcome of {unknown} episodes is unknown. They count as episodes, and not as solved.")
    if dump.by_reward and partly_rewarded:
        notes.append(
            f"{partly_rewarded} episodes earned between 0 and 1, which some games give for a wrong or partial answer. "
            "--threshold sets the reward that a success must exceed."
        )
    if unrewarded := episodes - bins.rewarded():
        notes.append(
            f"The reward of {unrewarded} episodes is NaN, infinite or missing. "
            "The mean reward and the groups' spread leave them out."
        )
    by_turns = {
        name: dict(sorted((number, count) for number, count in each.items() if number is not None))
        for name, each in zip(TurnCounts.model_fields, turns.values(), strict=True)
    }
    return Analysis(
        format=dump.format,
        notes=notes,
        episodes=episodes,
        successes=successes,
        success_rate=successes / episodes if episodes and successes is not None else None,
        success_rule=dump.success_rule,
        all_successes_on_turn_one=all_on_turn_one(by_turns["success"], solved),
        errors=sum(each.errors for each in tallies),
        verifier_timeouts=timeouts,
        turns=TurnCounts(**by_turns),
        turns_unknown=sum(each[None] for each in turns.values()),
        rewards_unknown=unrewarded,
        mean_reward=bins.mean_reward(),
        pass_at_k=pass_at_k(bins.outcomes()),
        groups=bins.groups(),
        response_length=next((_lengths(unit, counts) for unit, counts in lengths.items() if counts), None),
        truncated=truncations[True] if truncations[True] or 0 < truncations[False] == episodes else None,
        truncation_unknown=truncations[None],
        repeated_responses=len(responses) - count_distinct(responses) if len(responses) else None,
        trend=bins.trend(),
        examples=[Example.of(each) for own in examples.values() for each in own[:EXAMPLES]],
    )


def pass_at_k(groups: Counter[tuple[int, int]]) -> dict[int, float]:
    """Return the chance that k of a group's episodes hold a success. `groups` counts them by size and successes.

    k goes up in powers of two to the usual size. A group that lost episodes counts only for the k that it reaches.
    """
    sizes: Counter[int] = Counter()
    for (size, _), count in groups.items():
        sizes[size] += count
    if (usual := max(sizes, key=lambda size: (sizes[size], size), default=1)) < 2:
        return {}
    estimates = {}
    for k in sorted({2**power for power in range(min(usual, 1024).bit_length())} | {min(usual, 1024)}):
        large = {(n, c): count for (n, c), count in groups.items() if n >= k}
        estimates[k] = fmean([1 - math.comb(n - c, k) / math.comb(n, k) for n, c in large], list(large.values()))
    return estimates


def _lengths(unit: str, counts: Counter[int]) -> Lengths:
    sizes = sorted(counts)
    reached = list(accumulate(counts[size] for size in sizes))
    median, p95 = (sizes[bisect_left(reached, share * reached[-1])] for share in (0.5, 0.95))
    return Lengths(
        unit=unit, mean=fmean(sizes, [counts[size] for size in sizes]), median=median, p95=p95, max=sizes[-1]
    )
