"""Read what `torch.save` wrote, without torch and without running anything that the file names.

The file is an uncompressed zip: a pickle that describes the tensors, and one entry of raw bytes for each storage.
"""

import math
import pickle
import struct
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from trinity_ops.errors import OpsError

MAX_PICKLE_BYTES = 256 * 2**20  # a model with 100,000 tensors needs a tenth of this

# torch's name for a type, the name of its storage class, and numpy's type.
_TYPES = (
    ("float64", "Double", np.float64),
    ("float32", "Float", np.float32),
    ("float16", "Half", np.float16),
    ("bfloat16", "BFloat16", ml_dtypes.bfloat16),
    ("int64", "Long", np.int64),
    ("int32", "Int", np.int32),
    ("int16", "Short", np.int16),
    ("int8", "Char", np.int8),
    ("uint8", "Byte", np.uint8),
    ("bool", "Bool", np.bool_),
)


class Inert:
    """Stands in for a class or function that a pickle names. It only remembers its arguments and its state."""

    kind = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


def inert(*names: str) -> dict[str, type[Inert]]:
    return {name: type("Inert", (Inert,), {"kind": name.rpartition(".")[2]}) for name in names}


@dataclass(frozen=True, slots=True)
class Storage:
    file: Path
    entry: zipfile.ZipInfo
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class Tensor:
    """Where a tensor's values are. `offset` and `strides` count elements."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_contiguous(self) -> bool:
        packed = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return 0 in self.shape or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True)
        )


class TensorReader:
    """Reads a contiguous tensor's values in order, and on closing checks the CRC that `torch.load` ignores."""

    def __init__(self, tensor: Tensor) -> None:
        self._storage = storage = tensor.storage
        self._crc, self._left = 0, storage.entry.file_size
        self._file = storage.file.open("rb")
        # The data follows the entry's local header, whose padding the zip's directory does not record.
        self._file.seek(storage.entry.header_offset + 26)
        self._file.seek(sum(struct.unpack("<HH", self._file.read(4))), 1)
        self._pass_over(tensor.offset * storage.dtype.itemsize)

    def read(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.frombuffer(self._take(math.prod(shape) * self._storage.dtype.itemsize), self._storage.dtype).reshape(
            shape
        )

    def __enter__(self) -> "TensorReader":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._file:
            if failure is None:
                self._pass_over(self._left)
                if self._crc != self._storage.entry.CRC:
                    raise OpsError(f"{self._storage.file} is corrupt: a tensor's checksum does not match.")

    def _take(self, size: int) -> bytes:
        if size > self._left or len(data := self._file.read(size)) < size:
            raise OpsError(f"{self._storage.file} is corrupt: a tensor runs past the end of its data.")
        self._crc, self._left = zlib.crc32(data, self._crc), self._left - size
        return data

    def _pass_over(self, size: int) -> None:
        for done in range(0, size, 2**22):
            self._take(min(2**22, size - done))


_TORCH_BASICS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor_v2": lambda storage, offset, shape, strides, *_: Tensor(
        storage, offset, tuple(shape), tuple(strides)
    ),
    **{f"torch.{name}": np.dtype(kind) for name, _, kind in _TYPES},
    **{f"torch.{name}Storage": np.dtype(kind) for _, name, kind in _TYPES},
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, path: Path, archive: zipfile.ZipFile, root: str, allowed: Mapping[str, Any]) -> None:
        description = archive.getinfo(f"{root}/data.pkl")
        if description.file_size > MAX_PICKLE_BYTES:
            raise OpsError(f"{path} describes its tensors in over {MAX_PICKLE_BYTES >> 20} MB, which is refused.")
        super().__init__(BytesIO(archive.read(description)))
        self._path, self._archive, self._root, self._allowed = path, archive, root, allowed

    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := self._allowed.get(f"{module}.{name}")) is None:
            raise OpsError(f"{self._path} asks for {module}.{name}, which this reader does not allow. Nothing was run.")
        return stand_in

    def persistent_load(self, identity: Any) -> Storage:
        _, dtype, key, _device, _count = identity
        entry = self._archive.getinfo(f"{self._root}/data/{key}")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise OpsError(f"{self._path} was compressed again after torch saved it. Use the original file.")
        return Storage(self._path, entry, dtype)


def load_archive(path: Path, allowed: Mapping[str, Any]) -> tuple[str, Any]:
    """The name that the file was saved under, and its contents with a `Tensor` in place of each tensor.

    `allowed` maps each further dotted name that the pickle may use to what stands in for it.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            return root, _Unpickler(path, archive, root, {**_TORCH_BASICS, **allowed}).load()
    except OpsError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise OpsError(f"{path} is cut short, corrupt or not a torch file ({error}).") from error
