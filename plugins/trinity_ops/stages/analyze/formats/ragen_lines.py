"""RAGEN's JSON Lines: a row for each episode, with its `messages` and its `metadata`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trinity_ops.base.readers.json_lines import Row, json_rows
from trinity_ops.records.dump import Dump, finite
from trinity_ops.records.episode import Episode
from trinity_ops.stages.analyze.formats.ragen import successes_in


def is_trajectory(row: Row) -> bool:
    metadata = row.get("metadata")
    return "messages" in row and isinstance(metadata, dict) and bool({"success", "total_reward"} & metadata.keys())


def read(path: Path, first: Row) -> Dump:
    """Read the file whose first row is `first`."""
    notes: list[str] = []
    by_reward = _stored_success(first["metadata"]) is None

    def episodes() -> Iterator[Episode]:
        samples = Counter[int | str]()
        for position, row in enumerate(json_rows(path, Row, notes)):
            metadata, messages = row["metadata"], list(row["messages"])
            problem = metadata.get("group_id", metadata.get("env_id", position))
            task = problem if type(problem) is int else str(problem)
            success, reward = _stored_success(metadata), finite(metadata.get("total_reward"))
            if by_reward and success is None and reward is not None:
                success = reward > 0
            # RAGEN writes 0 turns and no messages for a rollout that kept no history.
            turns = metadata.get("num_turns") or sum(message.get("role") == "assistant" for message in messages)
            yield Episode(
                taskset=path.name.partition(".")[0],
                task=task,
                sample=samples[task],
                success=success,
                reward=reward,
                turns=int(turns) or None,
                metrics={name: number for name, value in metadata.items() if (number := finite(value)) is not None},
                messages=messages,
            )
            samples[task] += 1

    rule = "total_reward > 0" if by_reward else "the success stored with each episode"
    return Dump("RAGEN JSON Lines", rule, episodes(), notes, by_reward=by_reward)


def _stored_success(metadata: Row) -> bool | None:
    """Return the game's own verdict. Beside `<Tag>/success`, RAGEN's plain `success` is a default or a guess."""
    tagged = {key: value for key, value in metadata.items() if key != "success"}
    stored = successes_in(tagged) or successes_in(metadata)
    return stored[0] >= 1 if stored else None
