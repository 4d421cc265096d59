"""Follow the training episodes as they are written, keeping only the range of each group's rewards."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

BYTES_A_READING = 128 * 2**20  # a resumed run's gigabytes are caught up with over several readings


class _Id(msgspec.Struct):
    batch: int
    task: int | str
    run: int


class _Row(msgspec.Struct):
    eid: _Id
    reward: float


@dataclass(slots=True)
class _Group:
    first_episode: int
    has_several: bool = False  # episodes, each of which may have a row for each of its turns
    lowest: float = math.inf
    highest: float = -math.inf


class RewardSpreads:
    def __init__(self, dump: Path) -> None:
        self._dump = dump
        self._inode = self._bytes_read = 0
        self._groups: dict[tuple[int, int | str], _Group] = {}

    def read(self) -> dict[int, list[float]]:
        """Return, by step, the highest less the lowest reward of each group of two or more episodes."""
        if not self._dump.exists():
            return {}
        if (inode := self._dump.stat().st_ino) != self._inode:  # a resume replaces the file with a shorter one
            self._inode, self._bytes_read, self._groups = inode, 0, {}
        self._read_new_rows()
        spreads = defaultdict[int, list[float]](list)
        for (step, _), group in self._groups.items():
            if group.has_several:
                spreads[step].append(group.highest - group.lowest)
        return dict(sorted(spreads.items()))

    def _read_new_rows(self) -> None:
        decoder, enough = msgspec.json.Decoder(_Row), self._bytes_read + BYTES_A_READING
        with self._dump.open("rb", buffering=2**20) as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n") or self._bytes_read > enough:
                    break
                self._bytes_read += len(line)
                with suppress(msgspec.MsgspecError):  # a row without a finite reward is in no spread
                    self._add(decoder.decode(line))

    def _add(self, row: _Row) -> None:
        group = self._groups.setdefault((row.eid.batch, row.eid.task), _Group(row.eid.run))
        group.has_several |= row.eid.run != group.first_episode
        group.lowest, group.highest = min(group.lowest, row.reward), max(group.highest, row.reward)
