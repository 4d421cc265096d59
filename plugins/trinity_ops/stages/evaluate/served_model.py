"""What a Trinity workflow gets as its `model` in evaluation: the same methods, answered by an endpoint."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import openai
from openai.types.chat import ChatCompletion

from trinity_ops.base.json_server import serving_json
from trinity_ops.records.episode import Message
from trinity_ops.stages.evaluate.endpoint import Endpoint, Reply, is_past_context
from trinity_ops.trinity_adapter.workflows import placeholder_experience


class ServedModel:
    """Serves one episode, and keeps its transcript."""

    enable_history = True

    def __init__(self, endpoint: Endpoint, seed: int, max_model_len: int) -> None:
        """`max_model_len` is the context that training's engines have."""
        self._endpoint, self._seed, self._max_model_len = endpoint, seed, max_model_len
        self._history: list[Any] = []
        self.model_path = self.model_name = endpoint.model
        self.transcript: list[Message] = []
        self.turns = self.response_tokens = 0
        self.truncated = False
        self.unstated: set[str] = set()
        self.failure: openai.OpenAIError | None = None  # kept, in case the workflow swallows it
        self.recorded_reward: float | None = None
        self._closing = ExitStack()

    def close(self) -> None:
        self._closing.close()

    # Trinity's workflows after 0.6 may call the model by its URL, and hand it their reward.

    @cached_property
    def base_url(self) -> str:
        """A URL of this episode's own, so that its requests get the sampling settings and reach the transcript."""
        secret = secrets.token_hex(16)  # other users of the machine must not spend the endpoint's key

        def answer(path: str, asked: Any) -> tuple[int, Any]:
            if path == f"/{secret}/v1/models":
                return 200, {"object": "list", "data": [{"id": self.model_name, "object": "model"}]}
            if path != f"/{secret}/v1/chat/completions":
                return 404, {}
            try:
                return 200, self._create(**asked).model_dump(mode="json")
            except (openai.OpenAIError, NotImplementedError) as error:
                return 400, {"error": {"message": str(error)}}  # which a client does not retry

        return f"{self._closing.enter_context(serving_json(answer))}/{secret}/v1"

    def set_api_key(self, api_key: str) -> None:
        """Do nothing. The key tells Trinity's engines which episode is calling, and this object serves only one."""

    async def update_experience_reward_async(self, reward: float, **_: Any) -> None:
        self.recorded_reward = reward

    def chat(self, messages: list[Message], **asked: Any) -> list[Any]:
        self._turn(messages, asked)
        return [self._history[-1]]

    async def chat_async(self, messages: list[Message], **asked: Any) -> list[Any]:
        return await asyncio.to_thread(self.chat, messages, **asked)

    async def get_message_token_len(self, messages: list[Message]) -> int:
        with self._noting_failure():
            return await asyncio.to_thread(self._count_tokens, messages)

    def convert_messages_to_experience(self, messages: list[Message], *_: Any, **__: Any) -> Any:
        return placeholder_experience("", 1, 1)

    async def convert_messages_to_experience_async(self, messages: list[Message], *_: Any, **__: Any) -> Any:
        return self.convert_messages_to_experience(messages)

    def extract_experience_from_history(self, clear_history: bool = True) -> list[Any]:
        history = list(self._history)
        if clear_history:
            self._history.clear()
        return history

    def get_openai_client(self) -> openai.OpenAI:
        client: Any = self._endpoint.client.copy()
        client.chat.completions.create, client.model_path = self._create, self.model_path
        return client  # type: ignore[no-any-return]

    def get_openai_async_client(self) -> openai.AsyncOpenAI:
        client: Any = openai.AsyncOpenAI(base_url=self._endpoint.client.base_url, api_key=self._endpoint.client.api_key)

        async def create(**asked: Any) -> ChatCompletion:
            return await asyncio.to_thread(self._create, **asked)

        client.chat.completions.create, client.model_path = create, self.model_path
        return client  # type: ignore[no-any-return]

    def _create(self, *, messages: list[Any], **asked: Any) -> ChatCompletion:
        if asked.get("stream"):
            raise NotImplementedError("evaluation does not stream replies, so call create without stream")
        plain = [each if isinstance(each, dict) else each.model_dump(exclude_none=True) for each in messages]
        return ChatCompletion.construct(**self._turn(plain, asked))  # like the client, this does not validate it

    def _turn(self, messages: list[Message], asked: dict[str, Any]) -> dict[str, Any]:
        with self._noting_failure():
            reply, unstated = self._reply_within_limit(messages, asked)
        self.unstated.update(unstated)
        choice, usage = reply["choices"][0], reply.get("usage")
        continues = messages[-1]["role"] == "assistant"
        history, prefix = (messages[:-1], messages[-1]["content"]) if continues else (messages, "")
        if "reply_prefix" in unstated:  # the model wrote all of its reply, and may have begun it in the same way
            whole = _generated_text(choice, "")
            text = whole.removeprefix(prefix)
        else:
            text = _generated_text(choice, prefix)
            whole = prefix + text
        calls = {"tool_calls": choice["message"]["tool_calls"]} if choice["message"].get("tool_calls") else {}
        self.transcript = [*history, {"role": "assistant", "content": whole, **calls}]
        self.turns += 1
        self.truncated |= choice.get("finish_reason") == "length"
        lengths = (usage["prompt_tokens"], usage["completion_tokens"]) if usage else (1, 1)
        self.response_tokens += usage["completion_tokens"] if usage else 0
        self._history.append(placeholder_experience(text, *lengths))
        return reply

    def _count_tokens(self, messages: list[Message]) -> int:
        count = self._endpoint.count_tokens(messages)
        if not self._endpoint.counts_tokens:
            self.unstated.add("tokenize")
        return count

    def _reply_within_limit(self, messages: list[Message], asked: dict[str, Any]) -> Reply:
        """Ask for a reply.

        As in training, a prompt past `max_prompt_tokens` gets no reply. That is the model's loss, and no error.
        Without that limit, a long prompt's reply gets the room that is left in the context.
        """
        limit = self._endpoint.sampling.max_prompt_tokens
        try:
            reply = self._endpoint.complete(messages, self._seed + self.turns, asked)
            usage = reply.completion.get("usage")
            if not (limit and usage and usage["prompt_tokens"] > limit):
                return reply
        except openai.BadRequestError as error:
            if not is_past_context(error):
                raise
            prompt_tokens = self._count_tokens(messages)
            room = self._max_model_len - prompt_tokens
            if not limit and 0 < room < self._endpoint.sampling.max_tokens:
                shorter = asked | {"max_completion_tokens": room}
                return self._endpoint.complete(messages, self._seed + self.turns, shorter)
            if not (limit and prompt_tokens > limit):
                raise
        nothing = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": ""}}
        empty = {"id": "", "created": 0, "model": self.model_path, "object": "chat.completion", "choices": [nothing]}
        return Reply(empty)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except openai.OpenAIError as error:
            self.failure = error
            raise


def _generated_text(choice: dict[str, Any], prefix: str) -> str:
    """Return the text as the model wrote it, and as training scores it. A reasoning parser splits it in two."""
    message, content = choice["message"], choice["message"].get("content") or ""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if not isinstance(reasoning, str) or not reasoning or "</think>" in content:
        return content
    opening = "" if "<think>" in prefix + reasoning else "<think>"
    if content or message.get("tool_calls"):
        return f"{opening}{reasoning}</think>{content}"
    # A parser takes all text for reasoning until it sees the closing tag, so this may be a plain answer.
    was_cut_while_thinking = choice.get("finish_reason") == "length" and not prefix
    return opening + reasoning if was_cut_while_thinking else reasoning
