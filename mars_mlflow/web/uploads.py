"""An uploaded file, saved under a sanitized name to prevent path traversal."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

MAX_UPLOAD_MEGABYTES = 200
"""The limit for each file."""

_MAX_NAME_LENGTH = 60  # At four bytes per character, within every file system's limit.
# Matches unsafe characters, a leading or trailing dot, an empty name and Windows device names.
_UNSAFE_PATTERN = re.compile(
    r"[^\w .,+=()-]|^\.|[. ]$|^$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d) *(\.|$))"
)


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes = field(repr=False)
    sheet: str | None = None
    """The selected sheet, if this is a workbook."""
    is_sample: bool = False

    def save(self, directory: Path) -> Path:
        """Write the file to a new subdirectory. Its name determines its format and title."""
        path = Path(mkdtemp(dir=directory)) / _UNSAFE_PATTERN.sub(
            "_", self.name[-_MAX_NAME_LENGTH:]
        )
        path.write_bytes(self.content)
        return path
