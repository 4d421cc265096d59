"""Weights that were sent for a run that then got no result."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from trinity_ops.records.run_folder import RunFolder
from trinity_ops.store.manifest import MODEL, RECEIPTS, STAGING, SUMMARY
from trinity_ops.store.stored_run import StoredRun

# When the last upload began. Without it the files are not ours, as in a run that is being copied in.
_BEGAN = f"{STAGING}began.txt"


def note_upload(stored: StoredRun) -> None:
    stored.store.write(stored.key(_BEGAN), datetime.now(UTC).isoformat())


def upload_began(stored: StoredRun) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat((stored.store.read(stored.key(_BEGAN)) or b"").decode()).astimezone(UTC)
    return None


def is_unpublished(stored: StoredRun, there: dict[str, int]) -> bool:
    """Whether a run's place, which holds the files `there`, has never had results and is not a run folder."""
    if RunFolder(Path()).record.name in there:
        return False
    if summary := stored.summary():
        return summary.results is None
    return SUMMARY not in there  # or it has lost its manifest


def remove_weights(stored: StoredRun, *, dry_run: bool = False) -> list[str]:
    """Remove the model's files that we sent for an unpublished run, and return their names."""
    there = stored.store.list(stored.key())
    if _BEGAN not in there or not is_unpublished(stored, there):
        return []
    weights = sorted(name for name in there if name.startswith(MODEL))
    if not dry_run:
        # The note goes last, so that what a failure leaves behind is still found.
        receipts = sorted(name for name in there if name.startswith(RECEIPTS + MODEL))
        for name in (*receipts, *weights, _BEGAN):
            stored.store.delete(stored.key(name))
        stored.store.tidy(stored.key())
    return weights
