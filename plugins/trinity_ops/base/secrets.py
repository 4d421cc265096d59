"""Recognise secrets by their names, and keep the values of this process's secret variables out of text."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote, unquote

MASK = "***"
# Shorter values are switches and placeholders, such as 1 and EMPTY. Masking those would garble ordinary text.
MIN_SECRET_LENGTH = 8
CHUNK_BYTES = 2**20

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDING = re.compile(
    r"(password|passwd|passphrase|secret|credential|authorization|(api|access|secret|private)key)s?$"
    r"|(api|access|auth|hf)token$|_pwd$|(basic|proxy)_auth$"
)
# In a config, a key is mostly a column's name, and a pass is through a model. These words before one make it a secret.
_OF_A_CREDENTIAL = re.compile(
    r"account|admin|anthropic|app|auth|azure|client|dashscope|db|deepseek|encryption|fernet|gemini|hf|license|master"
    r"|openai|service|signing|smtp|ssh|subscription|swanlab|wandb"
)
_OF_A_COLUMN = re.compile(r"answer|chosen|fn|image|input|label|messages|prompt|rejected|response|tools|video|workflow")
# A token is a secret unless one of these words says that it is a model's.
_OF_A_MODEL = re.compile(
    r"action|added|answer|assistant|audio|bad|begin|bo[is]|close|cls|decoder|end|eo[dist]|false|first|good|image|last"
    r"|mask|max|min|negative|new|next|no|num|open|pad|padding|per|placeholder|positive|prefix|prompt|reasoning|response"
    r"|sep|separator|special|split|start|step|stop|suffix|think|thinking|tool|true|unk|video|vision|yes"
)
_URL_PASSWORD = re.compile(r"://[^\s/:]*:(?!\d+[/?#])([^\s/]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^\s&#]+)")


def is_secret_name(name: str) -> bool:
    """Whether a variable, or any part of a dotted key, is named as secrets are."""
    return any(_names_a_secret(part) for part in name.split("."))


def _names_a_secret(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if _SECRET_ENDING.search("_".join(words)) or _SECRET_ENDING.search("".join(words[-2:])):
        return True
    if not words:
        return False
    *before, last = words
    if last == "token":
        return not (before and _OF_A_MODEL.fullmatch(before[-1]))
    if last in ("key", "pass") and before:
        is_variable = name.isupper() and not _OF_A_COLUMN.fullmatch(before[-1])
        return is_variable or bool(_OF_A_CREDENTIAL.fullmatch(before[-1]))
    return False


def has_url_password(text: str) -> bool:
    """Whether the text holds a URL with a password, before its host or as a parameter."""
    return any(_url_passwords(text))


def _url_passwords(text: str) -> Iterator[str]:
    yield from _URL_PASSWORD.findall(text)
    for word in text.split():
        after_scheme = word.partition("://")[2]
        yield from (value for name, value in _URL_PARAMETER.findall(after_scheme) if is_secret_name(name))


def mask(text: str) -> str:
    """Replace the values of this process's secret variables, also where they are escaped for JSON or for a URL."""
    return _masked(text, _secret_texts())


def mask_values(value: Any) -> Any:
    """Mask each string in nested lists and dictionaries. Keys and numbers stay, so the result reads as before."""
    secrets = _secret_texts()

    def masked(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: masked(each) for key, each in part.items()}
        if isinstance(part, list | tuple):
            return [masked(each) for each in part]
        return _masked(part, secrets) if isinstance(part, str) else part

    return masked(value)


def _masked(text: str, secrets: tuple[str, ...]) -> str:
    if not any(secret in text for secret in secrets):  # many times faster than the pattern
        return text
    return re.sub("|".join(map(re.escape, secrets)), MASK, text)


class MaskedStream:
    """Stands in for standard output or error, and masks what any library, workflow or traceback writes there."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(mask(text) if isinstance(text, str) else text)  # click probes a stream with bytes
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def copy_masked(source: Path, target: Path) -> None:
    """Copy a text file of any size, masked as by `mask`. All other bytes stay as they are, valid UTF-8 or not."""
    secrets = [os.fsencode(secret) for secret in _secret_texts()]
    pattern = re.compile(b"|".join(map(re.escape, secrets)))
    overlap = max(map(len, secrets), default=1) - 1
    with source.open("rb") as reader, target.open("wb") as writer:
        pending = b""
        while True:
            chunk = reader.read(CHUNK_BYTES)
            pending += chunk
            # A secret that starts past this point may end in the next chunk.
            settled = len(pending) - overlap if chunk else len(pending)
            written = 0
            if any(secret in pending for secret in secrets):
                for match in pattern.finditer(pending):
                    if match.start() >= settled:
                        break
                    writer.write(pending[written : match.start()] + MASK.encode())
                    written = match.end()
            kept_from = max(written, settled)
            writer.write(pending[written:kept_from])
            pending = pending[kept_from:]
            if not chunk:
                return


def _secret_texts() -> tuple[str, ...]:
    # `os.environ.items()` decodes every variable on each call, which takes many times as long as the masking.
    return _secret_texts_of(tuple(getattr(os.environ, "_data", os.environ).items()))


@lru_cache(maxsize=1)
def _secret_texts_of(variables: tuple[tuple[bytes | str, bytes | str], ...]) -> tuple[str, ...]:
    """Return every spelling of every secret. The longest come first, as one secret may hold another."""
    secrets = {secret for name, value in variables for secret in _secrets_in(os.fsdecode(name), os.fsdecode(value))}
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    return tuple(sorted(spellings, key=lambda spelling: (-len(spelling), spelling)))


def _secrets_in(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _secrets_in(key, each)
    if not isinstance(value, str):
        return
    found = [value.strip()] if is_secret_name(name) else []
    for password in _url_passwords(value):
        found += [password, unquote(password)]
    yield from (secret for secret in found if len(secret) >= MIN_SECRET_LENGTH)
    # A short password may be a common word, so it is masked only where it stands in a URL.
    yield from (f":{password}@" for password in _URL_PASSWORD.findall(value) if len(password) < MIN_SECRET_LENGTH)
    if value.startswith("{"):  # as an Airflow connection may be
        with suppress(ValueError):
            yield from _secrets_in(name, json.loads(value))


def _spellings(secret: str) -> set[str]:
    in_json = _in_json(secret)
    escaped = {*in_json, *(text.replace("/", r"\/") for text in in_json), repr(secret)[1:-1]}
    # An error quotes a reply, and is then itself saved as JSON.
    escaped_twice = {twice for once in escaped for twice in _in_json(once)}
    return {secret, quote(os.fsencode(secret), safe=""), *escaped, *escaped_twice}


def _in_json(text: str) -> set[str]:
    return {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
