"""Open a dump with the reader of its format."""

import errno
import gzip
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_lines import is_gzipped, json_rows
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.dump import AS_STORED, Batch, Digester, Dump, NotADump, Part
from trinity_ops.records.episode import Episode, read_episodes
from trinity_ops.stages.analyze.formats import agentflow, ragen, ragen_lines, verl_steps
from trinity_ops.stages.analyze.search import Source
from trinity_ops.trinity_adapter import dumps as trinity_dumps

_SQLITE, _PICKLE = b"SQLite format 3", b"\x80"


def holds_pickles(source: Source) -> bool:
    """Whether a dump is a pickle, or an SQLite file of them."""
    return isinstance(source, Path) and source.is_file() and bool(_binary_kind(source))


@contextmanager
def unpacked(file: Path, scratch: Path) -> Iterator[Path]:
    """Yield a file that can be read out of order: `file` itself, or if it is gzipped, its content in `scratch`."""
    if not is_gzipped(file):
        yield file
        return
    plain = scratch / file.stem
    with _explaining_damage(file), gzip.open(file) as packed, plain.open("wb") as target:
        shutil.copyfileobj(packed, target)
    try:
        yield plain
    except OpsError as error:
        raise type(error)(str(error).replace(str(plain), str(file))) from error
    finally:
        plain.unlink()


def open_dump(
    source: Source, threshold: float | None = None, rule: SuccessRule | None = None, digester: Digester | None = None
) -> Dump:
    """Open a dump.

    A `threshold` on the reward beats what the dump stores. A benchmark's `rule` is for Trinity's dumps.
    """
    path = source if isinstance(source, Path) else source[0].parent
    above = None if threshold is None else SuccessRule.reward_above(threshold)
    with _explaining_damage(path):
        dump = _read(source, threshold, rule, above, digester) if isinstance(source, Path) else verl_steps.read(source)
    if dump.format == ragen.FORMAT:
        above = None  # its reader has applied the threshold

    def episodes() -> Iterator[Episode]:
        with _explaining_damage(path):
            for episode in dump.episodes:
                if episode.reward is not None and not math.isfinite(episode.reward):
                    episode.reward = None
                if above and not episode.error:
                    episode.success = above.holds(episode.reward, {})
                yield episode

    def batches(part: Part) -> Iterator[Batch]:
        with _explaining_damage(path):
            yield from part.batches()

    parts = [Part(partial(batches, part), part.digest) for part in dump.parts]
    checked = replace(dump, episodes=episodes(), parts=parts)
    return replace(checked, success_rule=str(above), by_reward=False) if above else checked


def _binary_kind(path: Path) -> bytes | None:
    with _explaining_damage(path), gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        opening = file.read(len(_SQLITE))
    if opening == _SQLITE:
        return _SQLITE
    is_named_pickle = path.name.lower().removesuffix(".gz").endswith((".pkl", ".pickle"))
    return _PICKLE if opening.startswith(_PICKLE) or (opening and is_named_pickle) else None


def _read(
    path: Path, threshold: float | None, rule: SuccessRule | None, above: SuccessRule | None, digester: Digester | None
) -> Dump:
    if path.is_dir():
        return agentflow.read(path)
    if (kind := _binary_kind(path)) == _SQLITE:
        return trinity_dumps.read_sqlite(path, rule, above, digester)
    if kind == _PICKLE:
        return ragen.read(path, threshold)
    notes: list[str] = []
    if not (rows := list(islice(json_rows(path, object, notes), 1))):
        return Dump("empty", AS_STORED, [], notes)
    first = rows[0] if isinstance(rows[0], dict) else {}
    if trinity_dumps.is_experience(first):
        return trinity_dumps.read_json_lines(path, rule, above, digester)
    if "taskset" in first:
        notes = []
        return Dump("trinity-ops episodes", AS_STORED, read_episodes(path, notes), notes)
    if {"input", "output", "score"} <= first.keys():
        return verl_steps.read([path])
    if ragen_lines.is_trajectory(first):
        return ragen_lines.read(path, first)
    columns = ", ".join(first) or "no columns"
    raise NotADump(f"{path} is not a dump of Trinity's, verl's, RAGEN's or ours. Its first row has: {columns:.300}.")


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OpsError, PermissionError):
        raise
    except Exception as error:  # a damaged file can make a reader raise anything
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        cause = f"a row has no {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise OpsError(f"{path} is cut short, damaged or not a dump ({cause:.200}).") from error
