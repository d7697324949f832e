"""The temporary directory of a pool, which is repaired if a temp cleaner deletes any of it."""

import os
import shutil
import stat
import sys
import threading
from pathlib import Path
from typing import BinaryIO

from ...errors import BackendError

PRIVATE_DIRECTORY_MODE = 0o700


class PoolDirectory:
    def __init__(self, path: Path) -> None:
        path.mkdir(mode=PRIVATE_DIRECTORY_MODE)
        self.path = path
        self._retained_files: dict[Path, BinaryIO] = {}
        self._restore_lock = threading.Lock()

    def keep_files_open(self) -> None:
        """Keep the current files open, so that their contents outlive their deletion."""
        for path in self.path.rglob("*"):
            if path.is_file():
                self._retained_files[path] = path.open("rb")

    def ensure_exists(self) -> None:
        """Create the directory again if it was deleted."""
        if not os.path.lexists(self.path):
            self.path.mkdir(mode=PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        # Its files are unpickled, and anyone can reuse the name of a deleted directory.
        status = self.path.lstat()
        is_owned = sys.platform == "win32" or status.st_uid == os.geteuid()
        if not (stat.S_ISDIR(status.st_mode) and is_owned):
            raise BackendError(
                f"the run's temporary directory {self.path} was replaced by another process; "
                "set TMPDIR to a directory that only you can write to"
            )

    def restore_files(self) -> None:
        """Write the retained files again if they were deleted. Thread-safe."""
        with self._restore_lock:
            self.ensure_exists()
            for path, retained_file in self._retained_files.items():
                try:
                    os.utime(path)  # A cleaner selects files by age.
                except FileNotFoundError:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    retained_file.seek(0)
                    with path.open("xb") as file:
                        shutil.copyfileobj(retained_file, file)

    def delete_directory(self) -> None:
        for file in self._retained_files.values():
            file.close()
        shutil.rmtree(self.path, ignore_errors=True)
