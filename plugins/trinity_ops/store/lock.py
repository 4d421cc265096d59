"""A lock for short changes to a store, between processes on any machine. A bucket has no `flock`."""

import random
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trinity_ops.store.backends import Store

ABANDONED_AFTER_SECONDS = 30
LONGEST_PAUSE_SECONDS = 0.5


@contextmanager
def locked(store: Store, folder: str) -> Iterator[None]:
    """Wait until this process alone has a claim in `folder`, and keep the claim for the block.

    Each process writes its claim before it looks for others, so of two at once at least one sees the other.
    """
    first_seen: dict[str, float] = {}  # by our own clock, as two machines' may differ
    while True:
        claim = secrets.token_hex(12)
        store.write(f"{folder}/{claim}", "")
        try:
            if not (others := store.list(folder).keys() - {claim}):
                yield
                return
        finally:
            store.delete(f"{folder}/{claim}")
        now = time.monotonic()
        for other in others:
            if now - first_seen.setdefault(other, now) > ABANDONED_AFTER_SECONDS:
                store.delete(f"{folder}/{other}")
        time.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))
