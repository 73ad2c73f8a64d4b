"""Lazy access to the bytes of a file."""

from pathlib import Path


class FileContent:
    """Reads each slice on demand, so that a large file is never fully in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(max(0, stop - start))


Content = bytes | FileContent
"""For both types, a slice is `bytes`."""
