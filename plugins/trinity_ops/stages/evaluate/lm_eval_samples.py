"""lm-evaluation-harness's sample files. Older releases do not say which filter and metrics a row is for."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trinity_ops.base.readers.json_lines import Row
from trinity_ops.base.readers.json_values import parse_json, read_json
from trinity_ops.records.episode import Message

_NOT_METRICS = frozenset({"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter"})


def is_sample(row: Row) -> bool:
    return "doc_id" in row and "resps" in row


def with_filters(rows: Iterator[Row], file: Path, task: str) -> Iterator[Row]:
    """Yield each sample with its `filter`. All releases write a task's rows once for each filter, in order.

    An old file's filters get their names from the results beside it, or else their numbers.
    """
    seen, names = Counter[str](), None
    for row in rows:
        if is_sample(row) and "filter" not in row:
            names = _filter_names(file, task) if names is None else names
            position = seen[str(row["doc_id"])]
            seen[str(row["doc_id"])] += 1
            row["filter"] = names[position] if position < len(names) else str(position + 1)
        yield row


def metrics_of(sample: Row) -> list[str]:
    return list(
        sample.get("metrics") or (key for key in sample if key not in _NOT_METRICS and not key.endswith("_hash"))
    )


def conversation(sample: Row) -> list[Message]:
    """Return the first request and its reply. A task that compares log-likelihoods has no reply."""
    prompt, reply = _first(_first(sample.get("arguments"))), _first(_first(sample.get("resps")))
    return [*_asked(prompt), {"role": "assistant", "content": reply if isinstance(reply, str) else None}]


def _first(value: Any) -> Any:
    """Return the first of some requests or arguments, which newer releases keep by name and older ones in a list."""
    if isinstance(value, dict | list):
        return next(iter(value.values() if isinstance(value, dict) else value), None)
    return value


def _asked(prompt: Any) -> list[Message]:
    """Return a prompt as messages. A conversation is kept as JSON, in a list of one."""
    if isinstance(prompt, list) and len(prompt) == 1 and str(prompt[0]).startswith("[{"):
        with suppress(ValueError):  # a question may merely start like a list
            return list(parse_json(prompt[0]))
    return [{"role": "user", "content": prompt if isinstance(prompt, str) else None}]


def _filter_names(file: Path, task: str) -> list[str]:
    """Return the filters of a task from the results' keys, which are like `exact_match,strict-match`."""
    for results in sorted(file.parent.glob("results*.json")):
        with suppress(ValueError, KeyError, TypeError):
            keys = read_json(results)["results"][task]
            return list(dict.fromkeys(key.partition(",")[2] for key in keys if "," in key))
    return []
