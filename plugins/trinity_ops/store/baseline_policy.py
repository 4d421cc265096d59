"""`<benchmark>/baseline.json`: the user's say in which nights a run is judged against."""

from datetime import datetime

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.store.backends import Store


class Decision(msgspec.Struct):
    """Who pinned or reset a baseline, when and why."""

    user: str
    at: datetime
    reason: str = ""


class Pin(msgspec.Struct):
    run: str  # the last of the nights that were pinned
    decision: Decision


class Reset(msgspec.Struct):
    since: str  # no earlier run of the series counts
    accepted_until: str  # from `since` up to this run, every night counts, whatever its score
    runs: list[str] = []  # the accepted nights. It holds for their series or, without any, for all of the benchmark's
    decision: Decision | None = None


class BaselinePolicy(msgspec.Struct, forbid_unknown_fields=True):
    """It names runs and never a series' key, which a later version may compute otherwise."""

    pinned: list[str] = []
    resets: list[Reset] = []  # oldest first
    pins: list[Pin] = []  # a record of every pin, oldest first. Only `pinned` bears on a verdict


class DamagedPolicy(OpsError):
    """There is no telling which nights are pinned."""


def read_policy(store: Store, benchmark: str) -> BaselinePolicy:
    if (data := store.read(_key(benchmark))) is None:
        return BaselinePolicy()
    from trinity_ops.store.migration import upgrade_policy  # slow to import, and most benchmarks have no such file

    try:
        fields = upgrade_policy(msgspec.json.decode(data, type=dict))
        if "pinned" not in fields:  # it is always written, so without it the pins are unknown
            raise KeyError("pinned")
        return msgspec.convert(fields, BaselinePolicy)
    except (msgspec.MsgspecError, KeyError, RecursionError) as error:
        raise DamagedPolicy(f"{store.locate(_key(benchmark))} is damaged ({error}). Run `baseline reset`.") from error


def write_policy(store: Store, benchmark: str, policy: BaselinePolicy) -> None:
    store.write(_key(benchmark), msgspec.json.format(msgspec.json.encode(policy)).decode())


def _key(benchmark: str) -> str:
    return f"{benchmark}/baseline.json"
