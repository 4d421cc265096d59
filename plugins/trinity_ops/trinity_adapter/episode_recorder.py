"""A Trinity experience operator that writes the training episodes, with the facts that Trinity's own dump leaves out.

That dump does not say that a reply was cut off, and has neither the text nor the turns of a conversation that went
through `process_messages_to_experience`. The tokens and the action mask hold all three. Trinity writes its dump before
any operator runs, so this one takes its place. It passes the experiences on as they are.

Each row also gets its task's reference answer, as the tasks themselves are not published.
"""

import asyncio
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from transformers import AutoTokenizer
from trinity.buffer.operators.experience_operator import ExperienceOperatorV1

from trinity_ops.base.readers.json_lines import Row, json_rows
from trinity_ops.config.options import TASKSET
from trinity_ops.records.episode import Message
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.trinity_adapter.dumps import RECORDED
from trinity_ops.trinity_adapter.stop_tokens import stop_tokens
from trinity_ops.verifiers.references import reference_text

log = logging.getLogger(__name__)

Span = tuple[int, int]


class EpisodeRecorder(ExperienceOperatorV1):  # type: ignore[misc]
    def __init__(self, run_folder: str) -> None:
        folder = RunFolder(Path(run_folder))
        self._dump = folder.training_episodes
        self._dump.parent.mkdir(parents=True, exist_ok=True)
        self._reader: _TokenReader | None = None
        try:
            self._reader = _TokenReader(OmegaConf.load(folder.trinity_config))
        except Exception as error:  # a tokenizer can raise anything, and a report is not worth a training run
            log.warning("The episodes' turns and cut-off replies will be unknown: %r", error)
        self._references: dict[int, str | None] = {}
        try:
            self._references = _references(folder)
        except Exception as error:
            log.warning("The episodes' reference answers will be unknown: %r", error)

    async def process(self, exps: list[Any]) -> tuple[list[Any], dict[str, float]]:
        await asyncio.to_thread(self._append, exps)  # this event loop also schedules the rollouts
        return exps, {}

    def _append(self, experiences: list[Any]) -> None:
        with self._dump.open("a", encoding="utf-8", errors="replace") as file:
            for experience in experiences:
                row = experience.to_dict()
                if self._reader and experience.action_mask is not None:
                    row = self._reader.facts(experience) | row
                if reference := self._references.get(_task_row(experience)):
                    row["reference"] = reference
                file.write(json.dumps(row, ensure_ascii=False, default=_as_plain) + "\n")


def _references(folder: RunFolder) -> dict[int, str | None]:
    """Return the training tasks' answers by row. A game has none."""
    answer_key = OmegaConf.select(OmegaConf.load(folder.trinity_config), f"{TASKSET}.format.response_key")
    tasks = json_rows(folder.training_tasks, Row) if answer_key else ()
    return {number: reference_text(task.get(answer_key)) for number, task in enumerate(tasks)}


def _task_row(experience: Any) -> Any:
    """Return the row of the experience's task, or None if it is from a taskset other than the benchmark's."""
    place = (experience.info or {}).get("task_index") or {}
    return None if place.get("taskset_id") else place.get("index")


def _as_plain(value: Any) -> Any:
    """Convert what a workflow put in `info` and JSON has no type for, such as a task or a NumPy number."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return value.tolist() if isinstance(value, np.generic) else str(value)


class _TokenReader:
    """Reads an experience's turns, its transcript and whether it was cut off from its tokens."""

    def __init__(self, config: Any) -> None:
        model = Path(config.model.model_path)
        trusted = bool(config.model.get("trust_remote_code"))
        self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=trusted)
        self._stops = {self._tokenizer.eos_token_id, *stop_tokens(model)}
        own_limit = OmegaConf.select(config, f"{TASKSET}.rollout_args.max_tokens")
        self._reply_limit = own_limit or config.model.get("max_response_tokens") or np.inf
        self._total_limit = config.model.get("max_model_len") or np.inf
        self._reply_opening = self._find_reply_opening() if self._tokenizer.chat_template else ""

    def _find_reply_opening(self) -> str:
        r"""Return what the chat template puts before a reply, such as `<|im_start|>assistant\n`."""
        question, reply = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "THE-REPLY"}
        alone = self._tokenizer.apply_chat_template([question], tokenize=False)
        answered = self._tokenizer.apply_chat_template([question, reply, question], tokenize=False)
        return str(answered.partition(reply["content"])[0].removeprefix(alone))

    def facts(self, experience: Any) -> dict[str, Any]:
        """Return the keys to add to the experience's row. None stands for what the tokens do not tell."""
        replies = _replies(experience)
        if experience.response_text is not None:
            return {RECORDED: {"turns": len(replies) or None, "truncated": self._was_cut_off(experience)}}

        # The conversation was tokenised anew, which gave every reply a stop token, whether it had one or not.
        tokens = experience.tokens.tolist()
        replies = [self._without_ending(tokens, reply) for reply in replies]
        messages = self._transcript(tokens, replies)
        turns = None if experience.truncate_status else self._count_turns(messages[0]["content"], len(replies))
        reached_limit = any(end - start >= self._reply_limit for start, end in replies)
        return {"messages": messages, RECORDED: {"turns": turns, "truncated": True if reached_limit else None}}

    def _was_cut_off(self, experience: Any) -> bool | None:
        if int(experience.tokens[-1]) in self._stops:
            return False
        length = len(experience.tokens)
        if length - experience.prompt_length >= self._reply_limit or length >= self._total_limit:
            return True
        return None  # it met a stop string, or a lower limit of the workflow's own

    def _without_ending(self, tokens: list[int], reply: Span) -> Span:
        """Leave out the stop token that closes a reply, and the line break that some templates put after it."""
        start, end = reply
        stops = [place for place in range(max(start, end - 2), end) if tokens[place] in self._stops]
        return start, stops[-1] if stops else end

    def _transcript(self, tokens: list[int], replies: list[Span]) -> list[Message]:
        """Return the replies, and what lies around them with the template's marks, as in Trinity's `prompt_text`."""
        messages, done = [], 0
        for start, end in replies:
            messages.append({"role": "user", "content": self._tokenizer.decode(tokens[done:start])})
            messages.append({"role": "assistant", "content": self._tokenizer.decode(tokens[start:end])})
            done = end
        if not replies or len(tokens) - done > 2:  # more than the last reply's ending
            messages.append({"role": "user", "content": self._tokenizer.decode(tokens[done:])})
        return messages

    def _count_turns(self, prompt: str, masked: int) -> int | None:
        """Count the replies. With a thinking model's template, Trinity leaves all but the last in the prompt."""
        opened = prompt.count(self._reply_opening) if self._reply_opening else 0
        if masked and opened:
            return masked + opened - 1
        return masked if masked > 1 else None  # training uses another template, which may hide replies


def _replies(experience: Any) -> list[Span]:
    """Return where each run of the model's own tokens starts and ends."""
    mask = np.asarray(experience.action_mask, dtype=bool)
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) + experience.prompt_length
    return [(start, end) for start, end in edges.reshape(-1, 2).tolist()]
