"""One run in the store. Its manifest says which files it has, and without one the run does not exist."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trinity_ops.base.errors import OpsError
from trinity_ops.store.backends import Store
from trinity_ops.store.manifest import MANIFEST, METRICS, SUMMARY, FileEntry, Manifest, parse_manifest, staged_name

if TYPE_CHECKING:  # slow to import, and a download needs neither
    from trinity_ops.records.summary import Summary
    from trinity_ops.records.training import TrainingMetrics

FILES_AT_ONCE = 4


@dataclass(frozen=True)
class StoredRun:
    store: Store
    benchmark: str
    run: str

    def __str__(self) -> str:
        return f"{self.benchmark}/{self.run}"

    def key(self, name: str = "") -> str:
        return f"{self}/{name}"

    def locate(self, name: str = "") -> str:
        return self.store.locate(self.key(name))

    def manifest(self) -> Manifest | None:
        data = self.store.read(self.key(MANIFEST))
        return None if data is None else parse_manifest(data, self.locate(MANIFEST))

    def key_of(self, name: str, manifest: Manifest) -> str:
        """Return where a file of the manifest is now."""
        staged = self.key(staged_name(name))
        return staged if name in manifest.staged and self.store.size(staged) is not None else self.key(name)

    def read(self, name: str, manifest: Manifest) -> bytes:
        """Return a small file, checked against the manifest."""
        data = self.store.read(self.key_of(name, manifest)) or b""
        if FileEntry.of(data) != manifest.files.get(name):
            raise OpsError(f"{self.locate(name)} does not match its manifest. Publish the run again.")
        return data

    def summary(self) -> "Summary | None":
        from trinity_ops.records.summary import Summary
        from trinity_ops.store.migration import upgrade_summary

        if (manifest := self.manifest()) is None:
            return None
        try:
            return Summary.model_validate(upgrade_summary(json.loads(self.read(SUMMARY, manifest))))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise OpsError(f"{self.locate(SUMMARY)} is not a summary: {' '.join(str(error).split()):.200}") from error

    def training_metrics(self, manifest: Manifest) -> "TrainingMetrics | None":
        from trinity_ops.records.training import TrainingMetrics

        if METRICS not in manifest.files:
            return None
        return TrainingMetrics.parse(self.read(METRICS, manifest), self.locate(METRICS))
