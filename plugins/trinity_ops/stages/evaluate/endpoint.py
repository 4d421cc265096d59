"""An OpenAI-compatible endpoint, asked with every setting stated that it takes."""

import math
import time
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import openai
import tenacity

from trinity_ops.base.secrets import mask
from trinity_ops.records.episode import Message, text_of
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate import dialect
from trinity_ops.stages.evaluate.json_client import CONNECT_SECONDS, RETRIES, JsonClient, retrying_transient_errors
from trinity_ops.stages.serve import restarts
from trinity_ops.stages.serve.endpoints import api_key, is_loopback

MIN_REQUEST_SECONDS = 1800.0
SLOWEST_TOKENS_PER_SECOND = 4  # for one of many requests to a large model on a busy server
PROBE_SECONDS = 120.0
RATE_LIMIT_SECONDS = 600.0  # hosted APIs count by the minute, and many episodes wait at once
CHARACTERS_PER_TOKEN = 4
# The server ended these replies, and not the model or its length limit.
_CUT_SHORT = ("abort", "error", "content_filter", "insufficient_system_resource")
# What a workflow may ask for. Its other arguments are about sampling, which is the benchmark's to decide.
_WORKFLOWS_OWN = ("stop", "tools", "tool_choice", "parallel_tool_calls", "response_format")


class NoReply(openai.OpenAIError):
    """The endpoint hangs, or gave no whole reply."""


class SettingRefused(openai.OpenAIError):
    """The endpoint does not take a setting that the user gave."""


class Reply(NamedTuple):
    completion: dict[str, Any]  # as the endpoint sent it
    unstated: Collection[str] = ()  # the settings that its request lacked


def is_past_context(error: openai.APIStatusError) -> bool:
    return "context length" in error.response.text


def request_seconds(sampling: Sampling) -> float:
    """Return how long one reply may take."""
    return max(MIN_REQUEST_SECONDS, sampling.max_tokens / SLOWEST_TOKENS_PER_SECOND)


class Endpoint:
    def __init__(self, base_url: str, model: str, sampling: Sampling, required: Collection[str] = ()) -> None:
        """`required` are the settings that no request may go without."""
        self.model, self.sampling, self._required = model, sampling, frozenset(required)
        self._is_ours = restarts.is_ours(model)  # it takes every field, so its refusals are faults
        self._refused: frozenset[str] = frozenset()
        self._has_answered = False
        self.counts_tokens = True
        self._base_url, self._seconds = base_url, request_seconds(sampling)
        self._http = JsonClient(base_url)
        self._last_reply, self._hangs = -math.inf, False
        self._chat_url = f"{base_url.rstrip('/')}/chat/completions"
        self._tokenize_url = f"{base_url.rstrip('/').removesuffix('/v1')}/tokenize"
        self._settings = sampling.model_dump(exclude={"enable_thinking", "chat_template", "max_prompt_tokens"})

    @cached_property
    def client(self) -> openai.OpenAI:
        """A client for the workflows that ask for one."""
        return openai.OpenAI(
            base_url=self._base_url,
            api_key=api_key(),
            timeout=openai.Timeout(self._seconds, connect=CONNECT_SECONDS),
            max_retries=RETRIES,
            http_client=openai.DefaultHttpxClient(trust_env=not is_loopback(self._base_url)),
        )

    def complete(self, messages: list[Message], seed: int, asked: dict[str, Any]) -> Reply:
        """Ask for one reply. A last message from the assistant is a prefix that the reply continues."""
        wanted = asked.get("max_completion_tokens") or asked.get("max_tokens") or self.sampling.max_tokens
        body = self._settings | {"seed": seed, "max_tokens": min(wanted, self.sampling.max_tokens)}
        body |= {name: asked[name] for name in _WORKFLOWS_OWN if asked.get(name) not in (None, openai.omit)}
        for _ in range(1 + RETRIES):
            reply = self._send_what_it_takes(body | self._prompt(messages))
            if not (fault := _fault_of(reply.completion)):
                return reply
        raise NoReply(fault)

    def count_tokens(self, messages: list[Message]) -> int:
        """Return a prompt's length. It is an estimate where the endpoint has no /tokenize, as no hosted API has."""
        if self.counts_tokens:
            try:
                return int(self._post(self._tokenize_url, self._prompt(messages))["count"])
            except openai.APIStatusError as error:
                if self._is_ours or isinstance(error, openai.RateLimitError | openai.InternalServerError):
                    raise
                self.counts_tokens = False
        return sum(len(text_of(message)) for message in messages) // CHARACTERS_PER_TOKEN

    def _send_what_it_takes(self, body: dict[str, Any]) -> Reply:
        """Send a request, and again without each refused field. Only a reply proves that a field was to blame."""
        may_guess, refused = not self._has_answered, self._refused  # in this order, as other threads write them
        while True:
            request = dialect.without(body, refused)
            try:
                completion = self._send(request)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                blamed = dialect.blamed(error.response.text, request, may_guess)
                if self._is_ours or is_past_context(error) or not blamed:
                    raise
                if needed := blamed & self._required:
                    raise SettingRefused(
                        f"the endpoint does not take eval_{min(needed)}, so leave it out: {error}"
                    ) from error
                refused |= blamed
            else:
                self._refused, self._has_answered = self._refused | refused, True
                return Reply(completion, dialect.unstated(body, refused))

    def _send(self, request: dict[str, Any]) -> Any:
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_rate_limit),
            wait=tenacity.wait_random_exponential(max=60),
            stop=tenacity.stop_after_delay(RATE_LIMIT_SECONDS),
            reraise=True,
        )
        return patiently(self._post, self._chat_url, request)

    @retrying_transient_errors
    def _post(self, url: str, body: dict[str, Any]) -> Any:
        """Tell a lost request, which is worth another try, from a hung endpoint, where each try would wait as long."""
        if not self._hangs:
            started = time.monotonic()
            try:
                reply = self._http.post(url, body, self._seconds)
            except openai.APIStatusError:
                self._last_reply = time.monotonic()
                raise
            except openai.APIConnectionError:
                failed = time.monotonic()
                # On a busy server the probe may stand in a queue, but then other replies arrive meanwhile.
                if failed - started < self._seconds or self._answers() or self._last_reply > failed:
                    raise
                self._hangs = True
            else:
                self._last_reply = time.monotonic()
                return reply
        raise NoReply(
            f"the endpoint hangs: it gave no reply in {self._seconds:.0f} s, "
            f"nor one token in {PROBE_SECONDS:.0f} s more"
        )

    def _answers(self) -> bool:
        """Whether a request for one token gets any answer."""
        probe = {"model": self.model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        try:
            self._http.post(self._chat_url, probe, PROBE_SECONDS)
        except openai.APIError as error:
            return not isinstance(error, openai.APIConnectionError)
        return True

    def _prompt(self, messages: list[Message]) -> dict[str, Any]:
        continues = messages[-1]["role"] == "assistant"
        prompt = {
            "model": self.model,
            "messages": messages,
            "continue_final_message": continues,
            "add_generation_prompt": not continues,
        }
        if self.sampling.chat_template:
            prompt["chat_template"] = self.sampling.chat_template
        if not continues and self.sampling.enable_thinking is not None:  # as Trinity renders it
            prompt["chat_template_kwargs"] = {"enable_thinking": self.sampling.enable_thinking}
        return prompt


def _is_rate_limit(error: BaseException) -> bool:
    """Whether waiting helps. OpenAI gives the same status to an account that has run out of credit."""
    return isinstance(error, openai.RateLimitError) and error.code != "insufficient_quota"


def _fault_of(completion: Any) -> str | None:
    """Say why a reply with status 200 is not the model's whole answer."""
    match completion:
        case {"choices": [{"message": dict()} as choice, *_]}:
            reason = choice.get("finish_reason")
            return f"the endpoint ended the reply with finish_reason {reason}" if reason in _CUT_SHORT else None
    return f"the endpoint sent no message, but {mask(str(completion)):.300}"
