"""The rows of a `DataProto` as episodes, by what RAGEN and verl put in them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.numpy_pickles import as_list
from trinity_ops.records.dump import Dump, finite
from trinity_ops.records.episode import Episode, Message, text_of
from trinity_ops.stages.analyze.formats.dataproto import DataProto, load_dataproto
from trinity_ops.verifiers.references import reference_text

FORMAT = "verl DataProto"

_REWARD_MESSAGE = re.compile(r"Reward:\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?|[-+]?(?:nan|inf)\b)")
_SUCCESS_KEY = re.compile(r"([^/]+/)?success")  # not <Tag>/non-zero/success, which is always 1
_SCORES = ("rm_scores", "original_rm_scores", "token_level_scores")
_COLUMNS = (
    *("messages_list", "metrics", "history", "turn_counts_total", "__num_turns__"),
    *("episode_ids", "group_ids", "uid", "env_ids", "success", "acc", "reward_model"),
)

Columns = dict[str, list[Any]]


def read(path: Path, threshold: float | None) -> Dump:
    proto = load_dataproto(path)
    columns = {name: column for name in _COLUMNS if (column := proto.column(name)) is not None}
    if "messages_list" in columns:
        columns["messages_list"] = [as_list(messages, path) for messages in columns["messages_list"]]
    if identities := columns.get("episode_ids"):  # a row for each turn, where these two may have one for each episode
        positions = {identity: position for position, identity in enumerate(dict.fromkeys(identities))}
        for name in ("history", "metrics"):
            if len(columns.get(name, ())) == len(positions):
                columns[name] = [columns[name][positions[identity]] for identity in identities]
    source = _add_rewards(proto, columns)
    lengths = {*map(len, columns.values()), *(tensor.shape[0] for tensor in proto.tensors.values() if not columns)}
    if len(lengths) > 1 or max(lengths, default=0) > path.stat().st_size:
        raise OpsError(f"{path} is damaged: its columns have {sorted(lengths)} rows.")
    episodes = list(_episodes(columns, max(lengths, default=0), path))

    if threshold is None and episodes and all(episode.success is not None for episode in episodes):
        return Dump(FORMAT, "the success stored with each episode", episodes)
    if threshold is None and "acc" in columns and any(episode.success is not None for episode in episodes):
        # With several scorers, verl stores None for the rows of those that give no `acc`.
        for episode in episodes:
            if episode.success is None and episode.reward is not None:
                episode.success = episode.reward >= 1
        return Dump(FORMAT, f"the stored acc, or else {source or 'the reward'} >= 1", episodes)
    limit = threshold or 0
    for episode in episodes:
        episode.success = None if episode.reward is None else episode.reward > limit
    rule = f"{source} > {limit:g}" if source else "none: the dump has no successes, scores or Reward: messages"
    dump = Dump(FORMAT, rule, episodes, by_reward=threshold is None)
    _hold_to_stored_mean(dump, episodes, successes_in(proto.meta_info.get("metrics")))
    return dump


def _add_rewards(proto: DataProto, columns: Columns) -> str | None:
    """Return where they came from."""
    if scores := next((name for name in _SCORES if name in proto.tensors), None):
        columns["rewards"] = [finite(value) for value in proto.last_nonzero(scores)]
        return f"the last nonzero {scores} value"
    said = [_last_reward_message(messages) for messages in columns.get("messages_list", ())]
    if any(reward is not None for reward in said):
        columns["rewards"] = [finite(reward or 0.0) for reward in said]
        return "the last Reward: message"
    return None


def _last_reward_message(messages: list[Message]) -> float | None:
    for message in reversed(messages):
        if message.get("role") == "user" and (found := _REWARD_MESSAGE.findall(text_of(message))):
            return float(found[-1])
    return None


def successes_in(metrics: Any) -> list[float]:
    return [value for key, value in _numbers_in(metrics).items() if _SUCCESS_KEY.fullmatch(key)]


def _numbers_in(metrics: Any) -> dict[str, float]:
    named = metrics.items() if isinstance(metrics, dict) else ()
    return {key: number for key, value in named if (number := finite(value)) is not None}


def _ground_truth(reward_model: Any) -> str | None:
    """Return verl's reference answer, if it is text or a number. A pickle's nested lists may have any size as text."""
    answer = reward_model.get("ground_truth") if isinstance(reward_model, dict) else None
    sole = answer[0] if isinstance(answer, list) and len(answer) == 1 else answer
    return reference_text(sole) if isinstance(sole, str | int | float) else None


def _episodes(columns: Columns, count: int, path: Path) -> Iterator[Episode]:
    """Yield the episodes. The turn-level modes write a row for each turn, and the last of them has the outcome."""
    rows_of: dict[Any, list[int]] = {}
    for number, identity in enumerate(columns.get("episode_ids") or range(count)):
        rows_of.setdefault(identity, []).append(number)
    samples, taskset = Counter[Any](), path.stem
    for position, rows in enumerate(rows_of.values()):
        row = {name: column[rows[-1]] for name, column in columns.items()}
        messages = row.get("messages_list", [])
        stored = successes_in(row.get("metrics")) or [
            row[name] for name in ("success", "acc") if row.get(name) is not None
        ]
        task = next((row[name] for name in ("group_ids", "uid", "env_ids") if name in row), position)
        yield Episode(
            taskset=taskset,
            task=task if type(task) is int else str(task),
            sample=samples[task],
            success=stored[0] >= 1 if stored and finite(stored[0]) is not None else None,
            reward=row.get("rewards"),
            turns=_turns(row, len(rows), path),
            metrics=_numbers_in(row.get("metrics")),
            messages=messages,
            reference=_ground_truth(row.get("reward_model")),
        )
        samples[task] += 1


def _turns(row: dict[str, Any], rows: int, path: Path) -> int | None:
    """Count an episode's turns. Messages are the last resort, because RAGEN trims long conversations."""
    if played := sum("llm_response" in turn for turn in as_list(row.get("history", ()), path)):
        return played
    if "turn_counts_total" in row:
        return int(row["turn_counts_total"])
    if "episode_ids" in row and rows > 1:
        return rows
    if "messages_list" in row:
        return sum([message.get("role") == "assistant" for message in row["messages_list"]])
    if "__num_turns__" in row:
        return max(1, int(row["__num_turns__"]) // 2)  # verl counts both sides
    return 1 if "episode_ids" in row else None


def _hold_to_stored_mean(dump: Dump, episodes: list[Episode], means: list[float]) -> None:
    """Check the outcomes against the mean success that the dump stores.

    Rewards mislead for some games. With several games in one dump, the true share lies between their means.
    """
    solved, total = sum(bool(episode.success) for episode in episodes), len(episodes)
    judged = all(episode.success is not None for episode in episodes)
    if not (means and total):
        return
    if judged and min(means) * total - 0.5 < solved < max(means) * total + 0.5:
        dump.by_reward = min(means) != max(means) and dump.by_reward
        return
    stored = " to ".join(dict.fromkeys(f"{mean:.1%}" for mean in (min(means), max(means))))
    if judged:
        dump.notes.append(
            f"By {dump.success_rule}, {solved} episodes would be solved, but the file stores a success rate of "
            f"{stored}. So that rule is not used, and which episodes succeeded is unknown."
        )
    dump.success_rule, dump.by_reward = "none that agrees with the file", False
    if min(means) == max(means) and 0 <= means[0] <= 1:
        dump.success_rule, dump.stored_share = "the mean stored in the file", means[0]
        dump.notes += _agreeing_threshold((episode.reward for episode in episodes), total - round(means[0] * total))
    for episode in episodes:
        episode.success = None


def _agreeing_threshold(rewards: Iterable[float | None], failures: int) -> list[str]:
    gaps = list(pairwise(sorted(reward for reward in rewards if reward is not None)))
    if 0 < failures <= len(gaps) and (gap := gaps[failures - 1])[0] < gap[1]:
        return [f"--threshold {sum(gap) / 2:.7g} agrees with the stored rate, if solving always earns more."]
    return []
