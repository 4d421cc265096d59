"""verl's own dumps: one `<step>.jsonl` for each step."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_lines import Row, json_rows
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.dump import Dump, finite
from trinity_ops.records.episode import Episode, Message
from trinity_ops.verifiers.references import reference_text

# An agent loop may write several rows for one episode, which verl calls a session.
_SESSION_ROW = re.compile(r"(?P<session>(?P<prompt>.+)_\d+)_(?P<turn>\d{1,9})")
_VERLS_OWN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")  # it gives each prompt a UUID


def read(files: Sequence[Path]) -> Dump:
    """Read step files. verl's scorers give 1 for a right answer, and some give 0.1 for a well-formed wrong one."""
    first = next((row for path in files for row in json_rows(path, Row, [])), {})
    if first and not {"input", "output", "score"} <= first.keys():
        columns = ", ".join(first)
        raise OpsError(f"{files[0]} is named like a step file of verl's, but its rows have: {columns:.300}.")
    rule, notes = SuccessRule("acc" if "acc" in first else "score", 1), list[str]()

    def episodes() -> Iterator[Episode]:
        judged_by = Counter[str]()
        for path in files:
            samples: Counter[str] = Counter()
            number = path.name.partition(".")[0]
            for group, rows in _sessions(json_rows(path, Row, notes)):
                # No id of a problem lasts beyond its step, so the prompt stands for one.
                task, last = hashlib.sha256(ascii(rows[0]["input"]).encode()).hexdigest()[:16], rows[-1]
                # With several scorers, verl writes null for the rows of those that give no `acc`.
                metric = "score" if last.get("acc") is None else "acc"
                judged_by[metric] += 1
                decisive = finite(last[metric])
                yield Episode(
                    taskset=str(last.get("data_source", "train")),
                    task=task,
                    sample=samples[task],
                    step=int(last.get("step", number if number.isdecimal() else 0)),
                    group=group,
                    success=None if decisive is None else decisive >= rule.limit,
                    reward=finite(last["score"]),
                    turns=len(rows),
                    reference=reference_text(last.get("gts")),
                    metrics={key: last[key] for key in last.keys() - {"step", "gts"} if finite(last[key]) is not None},
                    messages=_conversation(rows),
                )
                samples[task] += 1
        if rule.metric == "acc" and judged_by["score"]:
            notes.append(f"{judged_by['score']} episodes have no acc, and are solved if their score reaches 1.")
        if rule.metric == "score" and judged_by["acc"]:
            notes.append(f"{judged_by['acc']} episodes have an acc, which decides in place of their score.")

    return Dump("verl step files", str(rule), episodes(), notes, by_reward=first.get("acc") is None)


def _sessions(rows: Iterable[Row]) -> Iterator[tuple[str | None, list[Row]]]:
    """Yield each episode's rows in order, with the id of its group if it has one."""
    sessions: dict[tuple[str, str], list[tuple[int, Row]]] = {}
    for row in rows:
        if uid := _SESSION_ROW.fullmatch(str(row.get("uid"))):
            sessions.setdefault((uid["prompt"], uid["session"]), []).append((int(uid["turn"]), row))
        else:
            yield None, [row]
    for (prompt, _), numbered in sessions.items():
        numbered.sort(key=itemgetter(0))
        turns = [row for _, row in numbered]
        from_zero = all(number == index for index, (number, _) in enumerate(numbered))
        same_answer = all(row.get("gts") == turns[0].get("gts") for row in turns[1:])
        # A user's own id may have the same shape, as aime_2024_1 has. Under verl's, a loop may rewrite its prompt.
        group = prompt if _VERLS_OWN_ID.search(prompt) else None
        if from_zero and same_answer and (group or _continue_one_prompt(turns)):
            yield group, turns
        else:
            yield from ((group, [row]) for row in turns)


def _continue_one_prompt(turns: list[Row]) -> bool:
    opening, *later = (str(row["input"]) for row in turns)
    return all(asked.startswith(opening) and asked != opening for asked in later)


def _conversation(rows: list[Row]) -> list[Message]:
    """Return a session as messages. Each row's input repeats what came before, which is given only once."""
    messages: list[Message] = []
    for index, row in enumerate(rows):
        asked = row["input"]
        if index and isinstance(asked, str):
            earlier = rows[index - 1]
            asked = asked.removeprefix(str(earlier["input"])).removeprefix(str(earlier["output"]))
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": row["output"]}]
    return messages
