"""Learn from an endpoint's refusals which fields of a request it takes. Hosted APIs refuse vLLM's, and each other's."""

import re
from collections.abc import Collection, Iterable
from typing import Any

PREFIX_FIELDS = frozenset({"continue_final_message", "add_generation_prompt"})

# The fields that a request can do without, with those that matter least first. One refusal costs one of these groups,
# as some errors quote the whole request. Without `max_tokens`, a request has `max_completion_tokens`.
_GROUPS = (
    PREFIX_FIELDS | {"top_k", "min_p", "repetition_penalty", "chat_template", "chat_template_kwargs"},
    frozenset({"presence_penalty", "frequency_penalty", "seed"}),
    frozenset({"max_tokens"}),
    frozenset({"top_p"}),
    frozenset({"temperature"}),
)
_GUESSED = _GROUPS[0] | _GROUPS[1]  # for an error that names no field
_SETTINGS = {"chat_template_kwargs": "enable_thinking"}


def blamed(error: str, fields: Iterable[str], may_guess: bool) -> frozenset[str]:
    """Return the fields to leave out after this error, or none if the request is at fault in another way."""
    optional = {field for field in fields if any(field in group for group in _GROUPS)}
    named = {field for field in optional if re.search(rf"(?<!_){field}(?![a-z_])", error)}
    suspects = named or (optional & _GUESSED if may_guess else set())
    found = next((group & suspects for group in _GROUPS if group & suspects), frozenset())
    return found | PREFIX_FIELDS if found & PREFIX_FIELDS else found


def without(body: dict[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """Return a request with none of the refused fields."""
    kept = {field: value for field, value in body.items() if field not in refused}
    if "max_tokens" in refused:
        kept["max_completion_tokens"] = body["max_tokens"]
    if "continue_final_message" in refused and body["continue_final_message"]:
        kept["messages"] = body["messages"][:-1]  # the endpoint would take the prefix for a finished turn
    return kept


def unstated(body: dict[str, Any], refused: Collection[str]) -> set[str]:
    """Return the names of the settings that a request loses with these fields."""
    lost = {_SETTINGS.get(field, field) for field in body if field in refused} - PREFIX_FIELDS - {"max_tokens"}
    loses_prefix = "continue_final_message" in refused and body["continue_final_message"]
    return lost | {"reply_prefix"} if loses_prefix else lost
