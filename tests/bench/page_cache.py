"""Takes files out of the page cache, with no need for root, and leaves all others in it."""

import os
import re
from pathlib import Path


def evict(directory: Path) -> None:
    """Pages that a process has mapped stay, so stop a daemon first."""
    # Only clean pages can be dropped.
    os.sync()
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read_from_disk(pid: int) -> int:
    return int(re.findall(r"^read_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.M)[0])
