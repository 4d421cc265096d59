"""The rows of Trinity's dumps, and the episodes that they stand for."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec

from trinity_ops.config.success import SuccessRule
from trinity_ops.records.dump import Batch, numbering
from trinity_ops.records.episode import Episode, Message

Metrics = dict[str, Any]


class _Id(msgspec.Struct, gc=False):
    batch: int | str
    task: int | str
    run: int
    step: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 0


class Heading(msgspec.Struct, gc=False):
    eid: _Id
    metrics: dict[str, Any] | None = None


class _Recorded(msgspec.Struct, frozen=True):
    turns: int | None = None
    truncated: bool | None = None


_NOT_RECORDED = _Recorded()


class Experience(Heading):
    recorded: _Recorded = _NOT_RECORDED
    reference: str | None = None  # also our recorder's
    reward: float | None = None
    info: dict[str, Any] | None = None
    messages: list[Message] | None = None
    prompt_text: str | None = None
    response_text: str | None = None
    response_length: int | None = None
    truncate_status: str | None = None


class Judging(NamedTuple):
    rules: Sequence[SuccessRule]  # the first whose metric an episode has decides
    above: SuccessRule | None  # a threshold on the reward, which beats them


def batch_of(rows: list[Experience], judging: Judging, steps: Mapping[int, list[Experience]]) -> Batch:
    """Return the episodes that end in `rows`, a column at a time, which is far faster than an episode at a time.

    A step-wise workflow writes a row for each step, each with the final reward. `steps` has all the rows of such
    episodes, in order, by their place in `rows`.
    """
    metrics = [row.metrics or {} for row in rows]
    tokens = [row.response_length for row in rows]
    truncated = _truncated(rows)
    for place, own in steps.items():
        metrics[place] = {name: value for row in own for name, value in (row.metrics or {}).items()}
        lengths = [row.response_length for row in own if row.response_length is not None]
        tokens[place] = sum(lengths) if lengths else None
        truncated[place] = max(_truncated(own), key=(False, None, True).index)
    rewards = [row.reward if row.reward is not None and math.isfinite(row.reward) else None for row in rows]
    successes = _successes(judging.rules, rewards, metrics)
    for place in [place for place, row in enumerate(rows) if row.truncate_status == "prompt_truncated"]:
        successes[place] = False  # its reply is a placeholder
    if judging.above:
        successes = _successes([judging.above], rewards, metrics)
    tasks = [
        (row.info.get("task_index") or {}).get("index", row.eid.task) if row.info else row.eid.task for row in rows
    ]
    timed_out = [bool(row.info.get("verifier_timed_out")) if row.info else False for row in rows]
    turns = [_turns(row, own) for row, own in zip(rows, metrics, strict=True)]
    ids = numbering()
    group_places = [ids[row.eid.batch, row.eid.task] for row in rows]
    groups = [(batch if isinstance(batch, int) else None, f"{batch}/{task}") for batch, task in ids]

    def episode_at(place: int) -> Episode:
        row, (step, group) = rows[place], groups[group_places[place]]
        return Episode(
            taskset="train",
            task=tasks[place],
            sample=row.eid.run,
            step=step,
            group=group,
            success=successes[place],
            reward=rewards[place],
            turns=turns[place],
            response_tokens=tokens[place],
            truncated=truncated[place],
            verifier_timed_out=timed_out[place],
            metrics=metrics[place],
            messages=_messages(steps.get(place, [row])),
            reference=row.reference,
        )

    return Batch(
        episodes=map(episode_at, range(len(rows))),
        episode_at=episode_at,
        errors=0,
        groups=groups,
        group_places=group_places,
        successes=successes,
        rewards=rewards,
        turns=turns,
        response_tokens=tokens,
        truncated=truncated,
        verifier_timed_out=timed_out,
        responses=partial(_responses, rows, steps),
    )


def _successes(rules: Sequence[SuccessRule], rewards: list[float | None], metrics: list[Metrics]) -> list[bool | None]:
    rule, *later_rules = rules
    name = rule.metric
    values = rewards if name == "reward" else [own.get(name) for own in metrics]
    numbers = [None if value is None or value != value else float(value) for value in values]  # NaN is no failure
    verdicts = {number: rule.holds(number, {name: number}) for number in set(numbers) if number is not None}
    successes = list(map(verdicts.get, numbers))  # type: ignore[arg-type]
    if later_rules and (undecided := [place for place, value in enumerate(values) if value is None]):
        later = _successes(later_rules, [rewards[each] for each in undecided], [metrics[each] for each in undecided])
        for place, success in zip(undecided, later, strict=True):
            successes[place] = success
    return successes


def _truncated(rows: list[Experience]) -> list[bool | None]:
    """Trinity sets no status for a reply that ran into its limit, so a row without one may still be cut off."""
    return [True if row.truncate_status else row.recorded.truncated for row in rows]


def _messages(rows: list[Experience]) -> list[Message]:
    messages: list[Message] = []
    for row in rows:
        if row.messages:
            messages += row.messages
        elif row.prompt_text is not None or row.response_text is not None:
            messages += (
                {"role": "user", "content": row.prompt_text},
                {"role": "assistant", "content": row.response_text},
            )
    return messages


def _responses(rows: list[Experience], steps: Mapping[int, list[Experience]]) -> list[str | None]:
    responses = [_response([row]) if row.messages else row.response_text for row in rows]
    for place, own in steps.items():
        responses[place] = _response(own)
    return responses


def _response(rows: list[Experience]) -> str:
    return Episode(taskset="", task=0, messages=_messages(rows)).response()


def _turns(last: Experience, metrics: dict[str, Any]) -> int | None:
    """Count an episode's turns from its last row. One that has no text may stand for a conversation of any length."""
    if steps := metrics.get("env_steps"):
        return int(steps)
    if (rounds := metrics.get("env_rounds")) is not None:
        return int(float(rounds)) + 1
    if last.eid.step:
        return last.eid.step + 1
    if last.recorded.turns:
        return last.recorded.turns
    if last.messages and last.recorded is _NOT_RECORDED:  # the recorder's may lack turns, where it gives no count
        return sum(message.get("role") == "assistant" for message in last.messages)
    return None if last.response_text is None else 1
