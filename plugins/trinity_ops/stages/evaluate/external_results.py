"""Read an external benchmark's results: lm-evaluation-harness's samples, AgentFlow's verdicts, or plain rows."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.base.readers.json_lines import Row, json_rows
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.records.dump import finite
from trinity_ops.records.episode import Episode, Message
from trinity_ops.stages.analyze.dumps import open_dump
from trinity_ops.stages.analyze.formats import agentflow
from trinity_ops.stages.evaluate import lm_eval_samples
from trinity_ops.stages.evaluate.suite import key_of
from trinity_ops.verifiers.references import reference_text

_LM_EVAL_FILE = re.compile(r"samples_(.+)_\d{4}-.*")
_VERDICT_COLUMNS = ("correct", "success", "score")


def read_results(benchmark: ExternalBenchmark, folder: Path) -> list[Episode]:
    if not (files := sorted(folder.glob(benchmark.results))):
        raise OpsError(f"{benchmark.name} left no {benchmark.results} in {folder}.")
    episodes = [episode for file in files for episode in _read(benchmark, file, len(files))]
    for (taskset, task, _), count in Counter(map(key_of, episodes)).most_common(1):
        if count > 1:
            raise OpsError(f"{benchmark.name} gave {count} results for item {task} of {taskset}, in {folder}.")
    return episodes


def _read(benchmark: ExternalBenchmark, file: Path, files: int) -> Iterator[Episode]:
    if file.name == agentflow.VERDICTS:
        yield from (episode for episode in open_dump(file.parent).episodes if episode.success is not None)
        return
    filters: dict[Any, None] = {}
    named = _LM_EVAL_FILE.fullmatch(file.name)
    taskset = named[1] if named else file.stem if files > 1 else "test"
    for number, row in enumerate(lm_eval_samples.with_filters(json_rows(file, Row, []), file, taskset)):
        filters[row.get("filter")] = None
        if row.get("filter") in (None, benchmark.filter or next(iter(filters))):
            yield _episode(benchmark, taskset, number, row)
    if benchmark.filter and filters and benchmark.filter not in filters:
        raise OpsError(f"In {file}: {unknown_name('filter', benchmark.filter, map(str, filters))}")


def _episode(benchmark: ExternalBenchmark, taskset: str, number: int, row: Row) -> Episode:
    is_sample = lm_eval_samples.is_sample(row)
    usual = (lm_eval_samples.metrics_of(row) if is_sample else []) or _VERDICT_COLUMNS
    names = [benchmark.metric] if benchmark.metric else usual
    if (metric := next((name for name in names if name in row), None)) is None:
        raise OpsError(f"A result of {benchmark.name} has no {' or '.join(names)}. It has: {', '.join(row)}.")
    task, value = row.get("doc_id", row.get("id", number)), finite(row[metric])
    messages = lm_eval_samples.conversation(row) if is_sample else _conversation(row)
    return Episode(
        taskset=taskset,
        task=task if isinstance(task, int) else str(task),
        success=None if value is None else value >= 1,
        reward=value,
        error=f"its {metric} is {row[metric]!r:.80}" if value is None else None,
        turns=1,
        reference=reference_text(row.get("target", row.get("answer"))),
        messages=messages,
    )


def _conversation(row: Row) -> list[Message]:
    prompt = row.get("prompt")
    asked = {"role": "user", "content": prompt if isinstance(prompt, str) else None}
    return [asked, {"role": "assistant", "content": row.get("response")}]
