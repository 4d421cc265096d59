"""Trinity's own maths rewards can spin for ever on one reply, as their time limit waits for the stuck thread."""

import concurrent.futures
import inspect
import json
import pkgutil
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes import stoppable


class GuardedReward:
    """Stands in for such a reward, and computes it in a process that can be stopped."""

    def __init__(self, reward: object, arguments: dict[str, Any], success_metric: str) -> None:
        self._class = f"{type(reward).__module__}.{type(reward).__name__}"
        self._arguments, self._success_metric = json.dumps(arguments), success_metric
        self.timed_out = False

    @staticmethod
    def is_needed_for(reward: object) -> bool:
        return type(reward).__module__.startswith("trinity.common.rewards.")

    def __call__(self, **given: Any) -> dict[str, float]:
        plain = {name: value for name, value in given.items() if isinstance(value, str | int | float | None)}
        try:
            return dict(stoppable.call(f"{__name__}.compute", self._class, self._arguments, plain))
        except stoppable.Stuck:
            self.timed_out = True
            return {self._success_metric: 0.0}


def load_ahead(name: str) -> None:
    """Have the reward that Trinity knows by `name` imported in its process, while this one imports torch."""

    def load() -> None:
        with suppress(OpsError, stoppable.Stuck):  # the first episode will tell
            stoppable.call(f"{__name__}.load_reward", name)

    threading.Thread(target=load, daemon=True).start()


def load_reward(name: str) -> None:
    from trinity.common.rewards import REWARD_FUNCTIONS

    REWARD_FUNCTIONS.get(name)


def compute(reward_class: str, arguments: str, given: dict[str, Any]) -> dict[str, float]:
    """Compute a reward, in the stoppable process. `arguments` are those of its class, as JSON."""
    reward = _reward(reward_class, arguments)
    # Trinity starts three threads for each reply, only to time them. That takes longer than the comparison itself,
    # and this process has a time limit of its own.
    thread_pool = concurrent.futures.ThreadPoolExecutor
    vars(concurrent.futures)["ThreadPoolExecutor"] = _InlineExecutor
    try:
        return dict(reward(**given))
    finally:
        vars(concurrent.futures)["ThreadPoolExecutor"] = thread_pool


@cache
def _reward(reward_class: str, arguments: str) -> Any:
    make, given = pkgutil.resolve_name(reward_class), json.loads(arguments)
    parser = inspect.signature(make).parameters.get("answer_parser")
    if parser and inspect.isfunction(parser.default):  # each sample of a task would parse its reference again
        given.setdefault(parser.name, lru_cache(maxsize=1024)(parser.default))
    return make(**given)


class _InlineExecutor(concurrent.futures.ThreadPoolExecutor):
    """Runs each call at once, on the caller's thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        future = concurrent.futures.Future[Any]()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
