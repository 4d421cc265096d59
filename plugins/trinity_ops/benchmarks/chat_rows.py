"""Rows in verl's layout: the question in a list of chat messages, and the answer under `reward_model`."""

from contextlib import suppress
from typing import Any

from trinity_ops.base.readers.json_lines import Row
from trinity_ops.base.readers.json_values import parse_json
from trinity_ops.base.readers.tables import pick
from trinity_ops.records.episode import Message, text_of

USER_ROLES = frozenset({"user", "human"})
_PLACES = {"prompt": ["messages"], "reward_model.ground_truth": []}


def messages_in(value: Any) -> list[Message] | None:
    """Return the conversation that a cell holds, as a list or as JSON text, or None if it holds something else."""
    if isinstance(value, str) and value.startswith("[") and '"role"' in value:
        with suppress(ValueError):
            value = parse_json(value)
    is_chat = isinstance(value, list) and value and all(isinstance(each, dict) and "content" in each for each in value)
    return value if is_chat else None


def stored_prompt(row: Row) -> list[Message] | None:
    return messages_in(pick(row, _PLACES).get("prompt"))


def stored_answer(row: Row) -> Any:
    return pick(row, _PLACES).get("reward_model.ground_truth")


def role_of(message: Message) -> str:
    return str(message.get("role") or "user").lower()


def question_in(messages: list[Message]) -> str:
    """Return the user's message, wherever it stands in the list."""
    asked = [message for message in messages if role_of(message) in USER_ROLES]
    if len(asked) != 1:
        roles = ", ".join(map(role_of, messages))
        raise ValueError(
            f"its prompt must have one message from the user, which is the question, but has: {roles:.200}"
        )
    content = asked[0]["content"]
    if isinstance(content, list) and not all(
        isinstance(part, dict) and part.get("text") is not None for part in content
    ):
        raise ValueError("its question has a part that is not text, such as an image")
    return text_of(asked[0])
