"""One run in the store. Its manifest is written last, and without one the run does not exist."""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trinity_ops.errors import OpsError
from trinity_ops.files import file_digest
from trinity_ops.results.summary import FORMAT_VERSION, Summary
from trinity_ops.store import Store

MANIFEST, SUMMARY, REPORT = "manifest.json", "summary.json", "report.html"
FILES_AT_ONCE = 4


@dataclass(frozen=True)
class StoredRun:
    store: Store
    benchmark: str
    run: str

    def locate(self, name: str = "") -> str:
        return self.store.locate(self._key(name))

    def summary(self) -> Summary | None:
        if (stored := self.store.read(self._key(MANIFEST))) is None:
            return None
        manifest = json.loads(stored)
        if manifest["format_version"] > FORMAT_VERSION:
            raise OpsError(f"{self.locate()} was written by a newer trinity-ops. Upgrade this one to read it.")
        summary = self.store.read(self._key(SUMMARY)) or b""
        if hashlib.sha256(summary).hexdigest() != manifest["files"][SUMMARY]["sha256"]:
            raise OpsError(f"{self.locate(SUMMARY)} does not match its manifest. Publish the run again.")
        return Summary.model_validate_json(summary)

    def write(self, summary: Summary, files: Mapping[str, Path | str]) -> None:
        """Store `files`, each a path or its text, replacing any earlier record of this run."""
        files = {**files, SUMMARY: summary.model_dump_json(indent=2)}
        self.store.delete(self._key(MANIFEST))  # an old manifest must never vouch for a mix of old and new files
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            entries = dict(zip(files, pool.map(self._put, files, files.values()), strict=True))
        manifest = {"format_version": FORMAT_VERSION, "files": dict(sorted(entries.items()))}
        self.store.write(self._key(MANIFEST), json.dumps(manifest, indent=2))

    def _put(self, name: str, content: Path | str) -> dict[str, Any]:
        if isinstance(content, str):
            self.store.write(self._key(name), content)
            return {"size": len(content.encode()), "sha256": hashlib.sha256(content.encode()).hexdigest()}
        entry = {"size": content.stat().st_size, "sha256": file_digest(content)}
        self.store.upload(self._key(name), content)
        return entry

    def _key(self, name: str) -> str:
        return f"{self.benchmark}/{self.run}/{name}"
