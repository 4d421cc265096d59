"""The episodes that `trinity-ops evaluate` writes."""

from collections.abc import Iterator
from pathlib import Path

from trinity_ops.episode import Episode
from trinity_ops.rollouts.dump import AS_STORED, Dump
from trinity_ops.rollouts.formats.json_lines import json_rows


def own_episodes(path: Path, notes: list[str]) -> Iterator[Episode]:
    return json_rows(path, notes, Episode)


def read(path: Path) -> Dump:
    notes: list[str] = []
    return Dump("trinity-ops episodes", AS_STORED, own_episodes(path, notes), notes)
