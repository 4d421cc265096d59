"""Turn a source's rows into checked Trinity tasks, and write them as the JSON Lines that a run uses."""

import hashlib
import json
import logging
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute, file_digest
from trinity_ops.base.readers.json_lines import Row, json_rows
from trinity_ops.base.readers.json_values import check_text
from trinity_ops.base.readers.tables import as_text, is_blank, pick
from trinity_ops.benchmarks import chat_rows, repeats, sources
from trinity_ops.config.benchmark import TaskSource
from trinity_ops.config.plan import Plan
from trinity_ops.records.taskset import Taskset
from trinity_ops.verifiers.verify import checked_reference

log = logging.getLogger(__name__)


class Tasksets:
    """A plan's tasks. `cache` is where generators keep files."""

    def __init__(self, plan: Plan, cache: Path) -> None:
        self._plan, self._tasks, self._cache = plan, plan.tasks, cache
        self._needed = [key for key in (plan.prompt_key, plan.answer_key) if key]
        self._columns: dict[str, list[str]] = {
            key: [] for key in (*self._needed, *plan.tasks.files)
        } | plan.tasks.columns
        self._convert = sources.function_named(plan.tasks.convert) if plan.tasks.convert else None
        self._roles_left_out: set[str] = set()

    def training(self) -> Iterator[Row]:
        rows = self._load(self._tasks.train)
        if self._tasks.shuffle_seed is None:
            return rows
        shuffled = list(rows)
        random.Random(self._tasks.shuffle_seed).shuffle(shuffled)
        return iter(shuffled)

    def held_out(self) -> dict[str, list[Row]]:
        options, sets = self._plan.options, self._tasks.held_out
        if own := options.get("eval_taskset_path"):
            sets = sources.held_out_sets(own)
        elif (training := options.get("taskset_path")) and sources.has_test_split(training):
            sets = sources.held_out_sets(training)
        return {name: self._held_out_rows(source) for name, source in sets.items()}

    def write(self, rows: Iterable[Row], path: Path) -> Taskset:
        path.parent.mkdir(parents=True, exist_ok=True)
        count, digest = 0, hashlib.sha256()
        with path.open("w", encoding="utf-8") as file:
            for row in rows:
                line = json.dumps(row, default=str) + "\n"
                file.write(line)
                if self._tasks.files:
                    line = json.dumps(self._by_content(row), default=str) + "\n"
                digest.update(line.encode())
                count += 1
        return Taskset(rows=count, sha256=digest.hexdigest())

    def identity(self, row: Row) -> str:
        """Return a key that is equal for two rows that pose the same problem."""
        row = self._by_content(row)
        posed = row[self._plan.prompt_key] if self._plan.prompt_key else sorted(row.items())
        return " ".join(str(posed).lower().split())

    def _by_content(self, row: Row) -> Row:
        """Return the row with each named file's digest in place of its path, which differs between machines."""
        return row | {column: file_digest(Path(row[column])) for column in self._tasks.files}

    def _held_out_rows(self, source: TaskSource) -> list[Row]:
        limit = self._plan.evaluation.limit
        if source.generator:  # it may be slow, or never end
            return list(islice(self._load(source), limit))
        return repeats.first_tasks(list(self._load(source)), limit)

    def _load(self, source: TaskSource) -> Iterator[Row]:
        """Yield the source's tasks. If all pose the same problem, the wrong column was read, and they are refused."""
        count, problems = 0, set[str]()
        for task in self._tasks_of(source):
            count += 1
            if len(problems) < 2:
                problems.add(task[self._needed[0]] if self._plan.success.verifier else repeats.task_key(task))
            yield task
        if count > 1 == len(problems):
            raise OpsError(
                f"All {count} tasks of the taskset {source} come out the same: {problems.pop()!r:.100}. "
                f"This benchmark reads: {', '.join(self._columns) or 'every column'}. "
                "For several samples of one task, give it once and set eval_samples."
            )

    def _tasks_of(self, source: TaskSource) -> Iterator[Row]:
        origin = absolute(source.path or ".")
        folder = origin if origin.is_dir() else origin.parent
        for place, row in sources.source_rows(source, self._columns, self._cache):
            try:
                check_text(row)  # Trinity's loader and the tokenizer would fail on it, in the middle of training
                yield self._task(row, folder)
            except KeyError as missing:
                found = ", ".join(column for column, value in row.items() if not is_blank(value))
                raise OpsError(
                    f"In the taskset {source}, {place} has no {missing.args[0]}. It has: {found}. "
                    f"This benchmark reads: {', '.join(self._columns)}."
                ) from None
            except (TypeError, ValueError) as error:
                raise OpsError(f"In the taskset {source}, {place}: {error}.") from None

    def _task(self, row: Row, folder: Path) -> Row:
        task = {name: value for name, value in pick(row, self._columns).items() if not is_blank(value)}
        if not self._tasks.columns:  # a workflow may read any column, unless the benchmark lists them
            task = row | task
        for column in self._tasks.files:
            task[column] = str(folder / Path(task[column].strip()).expanduser())
            if not Path(task[column]).is_file():
                raise ValueError(f"there is no file {task[column]}")
        if self._convert:
            check_text(task := self._convert(task))
        task = self._with_question_and_answer(task, row)
        for column in self._needed:
            if is_blank(task[column]):
                raise KeyError(column)
        if verifier := self._plan.success.verifier:
            if not isinstance(task[self._needed[0]], str | int | float):
                raise ValueError(f"{self._needed[0]} must be text")
            question, answer = self._needed[0], self._needed[-1]
            task |= {question: as_text(task[question]).strip(), answer: checked_reference(verifier, task[answer])}
        return task

    def _with_question_and_answer(self, task: Row, row: Row) -> Row:
        """Return the task with what it lacks taken from verl's layout, and with a conversation cut to its question."""
        question, answer = self._plan.prompt_key, self._plan.answer_key
        if answer and answer not in task and (stored := chat_rows.stored_answer(row)) is not None:
            task = task | {answer: stored}
        if not question or (question in task and not self._plan.success.verifier):  # a workflow may want the list
            return task
        if messages := chat_rows.messages_in(task[question]) if question in task else chat_rows.stored_prompt(row):
            task = task | {question: chat_rows.question_in(messages)}
            for role in {*map(chat_rows.role_of, messages)} - chat_rows.USER_ROLES - self._roles_left_out:
                self._roles_left_out.add(role)
                log.warning(
                    "The tasks' %.20s messages are left out, as the benchmark has its own system_prompt and "
                    "reply_prefix. To change those, override them under buffer.explorer_input.taskset.format",
                    role,
                )
        return task


def read_tasks(path: Path) -> Iterator[Row]:
    return json_rows(path, Row)
