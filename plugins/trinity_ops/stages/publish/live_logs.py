"""Send the ends of a run's logs to its live record, masked, and only when they have changed."""

import os
from pathlib import Path

from trinity_ops.base.secrets import mask
from trinity_ops.store.live import LiveRecord

RUNNING_BYTES = 64 * 2**10  # sent with each heartbeat, and so all that is left of a job that is killed outright
FINAL_BYTES = 2 * 2**20
_LONGEST_SECRET = 32 * 2**10


class LogSender:
    def __init__(self, folder: Path, record: LiveRecord) -> None:
        self._folder, self._record = folder, record
        self._before_the_job = self._versions()
        self._sent: dict[str, tuple[int, int]] | None = None

    def send(self, *, is_last: bool) -> None:
        if self._sent is None:  # an earlier job may have sent more of a log than a heartbeat would
            self._before_the_job = {
                name: self._before_the_job[name] for name in self._record.log_names() if name in self._before_the_job
            }
            self._sent = dict(self._before_the_job)
        for name, version in self._versions().items():
            if version != (self._before_the_job if is_last else self._sent).get(name):
                self._record.write_log(name, masked_tail(self._folder / name, is_whole=is_last))
                self._sent[name] = version

    def _versions(self) -> dict[str, tuple[int, int]]:
        states = {path.name: path.stat() for path in self._folder.glob("*.log")}
        return {name: (state.st_size, state.st_mtime_ns) for name, state in states.items()}


def masked_tail(path: Path, *, is_whole: bool) -> str:
    """Return the end of a log. One that is still being written loses its open line, which may end in half a secret."""
    limit = FINAL_BYTES if is_whole else RUNNING_BYTES
    with path.open("rb") as file:
        start = max(file.seek(0, os.SEEK_END) - limit - _LONGEST_SECRET, 0)
        file.seek(start)
        data = file.read(limit + _LONGEST_SECRET)
    if not is_whole:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    text = mask(data.decode(errors="replace"))
    if not start:
        return text
    # The cut may have split a secret, which masking then missed, so what follows the cut goes too.
    return f"[The start of this log is left out. All of it is in {mask(str(path))}]\n{text[_LONGEST_SECRET:]}"
