"""One reader for each format of rollout dump. All of them yield `Episode`s."""

import json
import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trinity_ops.config.benchmark import Success
from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError

log = logging.getLogger(__name__)

AS_STORED = "as stored"

# What Trinity's own workflows report success as. A reward above zero is not it: format alone earns 0.1.
_TRINITY_SUCCESS_METRICS = ("accuracy", "test_score", "score")


def read_episodes(path: Path, success: Success | None = None) -> tuple[str, Iterator[Episode]]:
    """The rule that decides success, and the episodes. `success` is for dumps that store no judgement."""
    rows = _json_lines(path)
    first = next(rows, None)
    if first is None:
        return AS_STORED, iter(())
    rows = chain([first], rows)
    if "taskset" in first:
        return AS_STORED, _explaining_damage(path, map(Episode.model_validate, rows))
    if "eid" in first:
        metric = next((name for name in _TRINITY_SUCCESS_METRICS if name in (first.get("metrics") or {})), "reward")
        success = success or Success(metric=metric)
        return success.reward_rule, _explaining_damage(path, _trinity_episodes(rows, success))
    raise OpsError(f"{path} is neither our episodes nor Trinity's dump. Its first row has: {', '.join(first)}.")


def _trinity_episodes(rows: Iterable[dict[str, Any]], success: Success) -> Iterator[Episode]:
    """A step-wise workflow writes a row for each step, each with the final reward. Their texts are not kept."""
    # Tuples until the end, as a night's half a million Episodes would take several times the memory.
    episodes: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for row in rows:
        eid, metrics, info = row["eid"], row.get("metrics") or {}, row.get("info") or {}
        key = (eid["batch"], eid["task"], eid["run"])
        played = row.get("truncate_status") != "prompt_truncated"  # otherwise its reply is a placeholder
        steps = max(eid["step"] + 1, episodes[key][0] if key in episodes else 0)
        episodes[key] = (
            metrics.get("env_steps") or (metrics["env_rounds"] + 1 if "env_rounds" in metrics else steps),
            info.get("task_index", {}).get("index", eid["task"]),
            played and success.by_reward(row["reward"], metrics),
            row["reward"],
            bool(row.get("truncate_status")),
            bool(info.get("verifier_timed_out")),
        )
    fields = ("turns", "task", "success", "reward", "truncated", "verifier_timed_out")
    for (_, _, sample), values in episodes.items():
        yield Episode(taskset="train", sample=sample, **dict(zip(fields, values, strict=True)))


def _json_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                row = json.loads(line)
            except ValueError:
                if number > 1 and not line.endswith(b"\n"):
                    log.warning("The last line of %s was cut off, and is left out", path)
                    return
                row = None
            if not isinstance(row, dict):
                raise OpsError(f"Line {number} of {path} is not a JSON object. Give a JSON Lines dump.")
            yield row


def _explaining_damage(path: Path, episodes: Iterator[Episode]) -> Iterator[Episode]:
    try:
        yield from episodes
    except ValidationError as error:
        problem = error.errors()[0]
        raise OpsError(f"A row of {path} has a bad {problem['loc'][0]}: {problem['msg']}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise OpsError(f"A row of {path} is not like the first: {error!r}.") from error
