"""Keep the values of this job's secret variables out of what is published."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from trinity_ops.base.files import file_digest, write_atomically
from trinity_ops.base.secrets import copy_masked, mask_values
from trinity_ops.records.run_folder import RunFolder

Model = TypeVar("Model", bound=BaseModel)


def masked(model: Model) -> Model:
    fields = model.model_dump(mode="json")
    clean = mask_values(fields)
    return model if clean == fields else model.model_validate(clean)


@contextmanager
def masked_copy(path: Path) -> Iterator[Path]:
    """Yield a masked copy of a text file or a table. Unlike a log that is being written, it holds still."""
    with tempfile.TemporaryDirectory(prefix="trinity-ops-publish-") as scratch:
        copy = Path(scratch, path.name)
        if path.suffix == ".parquet":
            yield copy if _copy_table_masked(path, copy) else path
        else:
            copy_masked(path, copy)
            yield copy


def _copy_table_masked(source: Path, target: Path) -> bool:
    """Mask a table by its cells, as its bytes are compressed. Return whether it held any secret."""
    import pyarrow
    from pyarrow import parquet

    has_secrets = False
    with parquet.ParquetFile(source) as table, parquet.ParquetWriter(target, table.schema_arrow) as writer:
        for group in map(table.read_row_group, range(table.num_row_groups)):
            clean = pyarrow.Table.from_pydict(mask_values(group.to_pydict()), group.schema)
            has_secrets = has_secrets or not clean.equals(group)
            writer.write_table(clean)
    return has_secrets


@contextmanager
def masked_artifact(folder: RunFolder, path: Path) -> Iterator[Path]:
    """Yield a masked copy of an artifact, and note for retention which file it was made from.

    The note stays in the run folder, because a digest of the unmasked text would let a reader test guesses of a secret.
    """
    original = file_digest(path)
    with masked_copy(path) as copy:
        if (digest := file_digest(copy)) != original:
            with suppress(OSError):  # retention then keeps the folder
                write_atomically(folder.masked_digests / original, digest)
        yield copy


def is_published_as(folder: RunFolder, path: Path, digest: str) -> bool:
    """Whether an artifact has this digest, as it is or as it was masked."""
    original = file_digest(path)
    note = folder.masked_digests / original
    return original == digest or (note.exists() and note.read_text() == digest)
