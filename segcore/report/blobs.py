"""Binary data embedded in the page. templates/blobs.js decodes it."""

import zlib
from base64 import b64encode
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class PackedLabels:
    """A reference to a 2D integer array in a `BlobStore`."""

    blob_id: int
    shape: tuple[int, ...]


class BlobStore:
    """Byte strings with consecutive IDs. Duplicates, such as maps that variants share, get one."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {}

    @property
    def byte_count(self) -> int:
        """The total size of the blobs, before base64 encoding."""
        return sum(map(len, self._ids))

    def encode_base64(self) -> list[str]:
        """Return all blobs in base64, indexed by blob ID."""
        return [b64encode(content).decode() for content in self._ids]

    def add_bytes(self, content: bytes) -> int:
        """Store bytes unchanged and return their blob ID.

        Args:
            content: Data that is already compressed, such as a JPEG file.
        """
        return self._ids.setdefault(content, len(self._ids))

    def add_compressed(self, content: bytes) -> int:
        """Store bytes in zlib format and return their blob ID.

        Args:
            content: Uncompressed data.
        """
        return self.add_bytes(zlib.compress(content, 2))

    def add_labels(self, labels: np.ndarray) -> PackedLabels:
        """Store each row XORed with the previous one, which gives mostly zeros.

        Args:
            labels: Non-negative integers of shape (height, width).

        Returns:
            A reference to the array, which is stored in the smallest unsigned dtype that fits.
        """
        values = labels.astype(np.min_scalar_type(labels.max()), order="C")
        values[1:] ^= values[:-1].copy()
        return PackedLabels(self.add_compressed(values.tobytes()), labels.shape)

    def add_floats(self, values: ArrayLike) -> int:
        """Store numbers as little-endian float32 and return their blob ID.

        Args:
            values: Numbers of shape (count,).
        """
        return self.add_compressed(np.asarray(values, "<f4").tobytes())
