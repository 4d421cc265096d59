"""What a Trinity workflow gets as its `model` in evaluation: the same chat methods, answered by an endpoint."""

import asyncio
from typing import Any

import openai
import torch
from trinity.common.experience import Experience

from trinity_ops.evaluation.settings import Sampling

Message = dict[str, Any]


class ServedModel:
    """Serves one episode, and keeps its transcript."""

    def __init__(self, client: openai.OpenAI, name: str, sampling: Sampling, seed: int) -> None:
        self._client, self._name, self._sampling, self._seed = client, name, sampling, seed
        self.transcript: list[Message] = []
        self.turns = 0
        self.truncated = False
        self.failure: openai.OpenAIError | None = None  # kept, in case the workflow swallows it

    def chat(self, messages: list[Message], **asked: Any) -> list[Experience]:
        """A last message from the assistant is a prefix that the reply continues."""
        continues = messages[-1]["role"] == "assistant"
        try:
            reply = self._complete(messages, continues, asked)
        except openai.OpenAIError as error:
            self.failure = error
            raise
        choice = reply.choices[0]
        text = choice.message.content or ""
        history, prefix = (messages[:-1], messages[-1]["content"]) if continues else (messages, "")
        self.transcript = [*history, {"role": "assistant", "content": prefix + text}]
        self.turns += 1
        self.truncated |= choice.finish_reason == "length"

        # Nothing is trained on these, so only their lengths matter.
        prompt_length, length = (reply.usage.prompt_tokens, reply.usage.completion_tokens) if reply.usage else (1, 1)
        length = max(length, 1)
        return [
            Experience(
                tokens=torch.zeros(prompt_length + length, dtype=torch.int32),
                logprobs=torch.zeros(length),
                prompt_length=prompt_length,
                response_text=text,
            )
        ]

    async def chat_async(self, messages: list[Message], **asked: Any) -> list[Experience]:
        return await asyncio.to_thread(self.chat, messages, **asked)

    def _complete(self, messages: list[Message], continues: bool, asked: dict[str, Any]) -> Any:
        body = self._sampling.model_dump(exclude_none=True, exclude={"enable_thinking"})
        body |= {
            "seed": self._seed + self.turns,
            "max_tokens": min(asked.get("max_tokens") or body["max_tokens"], body["max_tokens"]),
            "continue_final_message": continues,
            "add_generation_prompt": not continues,
        }
        if asked.get("stop"):
            body["stop"] = asked["stop"]
        if not continues and self._sampling.enable_thinking is not None:  # as Trinity renders it
            body["chat_template_kwargs"] = {"enable_thinking": self._sampling.enable_thinking}
        return self._client.chat.completions.create(model=self._name, messages=messages, extra_body=body)  # type: ignore[arg-type]
