"""Locates the directories of a run's trials, and deletes those that the run owns."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.trial import Trial
from .file_identity import is_same_file_id

#: A run without a store has its directories where a store of this name would have them.
DEFAULT_STORE_NAME = "ina"
TAG_PATTERN = re.compile("[0-9a-f]+")


class DirectorySegment(NamedTuple):
    """The location of the directories from `first_trial` up to the next segment.

    A run gets a new segment when `folder=` changes, and in a copy of its store.
    """

    first_trial: int
    #: Absolute, or relative to the store's directory, so that the two can be moved together.
    root: str
    #: Random, and part of each directory's name, so that runs can share a root.
    tag: str
    #: Where the store was when it created the segment.
    store_path: str
    #: That store's instance id. No other store may delete the segment's directories.
    store_id: str


class TrialDirectories:
    def __init__(self, segments: Sequence[DirectorySegment], store_path: Path) -> None:
        self._segments = [
            segment._replace(root=str(_find_root(segment, segments, store_path)))
            for segment in segments
        ]

    def get_path(self, number: int) -> str:
        segment = self._get_segment(number)
        return f"{segment.root}{os.sep}{number}-{segment.tag}"

    def get_scratch_path(self) -> str:
        """Return a directory for evaluations that are not trials."""
        return os.path.join(self._segments[-1].root, f"scratch-{self._segments[-1].tag}")

    def delete_directory(self, number: int) -> None:
        """Delete a trial's directory, if the store that created the latest segment owns it."""
        if self._is_owner(number):
            shutil.rmtree(self.get_path(number), ignore_errors=True)

    def restore_directory(self, number: int, source: str) -> None:
        """Move `source` to the path of a trial whose directory this store has deleted."""
        path = self.get_path(number)
        if self._is_owner(number) and os.path.isdir(source) and not os.path.lexists(path):
            shutil.move(source, path)

    def _is_owner(self, number: int) -> bool:
        segment = self._get_segment(number)
        is_same_store = is_same_file_id(segment.store_id, self._segments[-1].store_id)
        return is_same_store and bool(TAG_PATTERN.fullmatch(segment.tag))

    def _get_segment(self, number: int) -> DirectorySegment:
        for segment in reversed(self._segments):
            if segment.first_trial <= number:
                return segment
        raise KeyError(f"trial {number} has no directory")


def get_default_root(store_path: Path) -> str:
    return f"{store_path.stem}-trials"


def has_checkpoint(trial: Trial) -> bool:
    """Return whether `trial` is unfinished, and has files from which it may continue."""
    is_unfinished = not trial.status.is_finished
    return bool(is_unfinished and trial.directory and any(Path(trial.directory).glob("*")))


def extend_directory_segments(
    stored_segments: list[DirectorySegment], requested_segment: DirectorySegment, trial_count: int
) -> list[DirectorySegment]:
    """Return the segments of a resumed run. The requested `root` is empty without `folder=`."""
    store_path, last = Path(requested_segment.store_path), stored_segments[-1]
    root, last_root = (
        requested_segment.root or last.root,
        _find_root(last, stored_segments, store_path),
    )
    # Directories of later trials show that this store is a backup of a run that has continued.
    is_backup = any(number >= trial_count for number in _list_trial_numbers(last_root, last.tag))
    is_owner = is_same_file_id(last.store_id, requested_segment.store_id)
    if is_owner and not is_backup and store_path.parent / root == last_root:
        return stored_segments
    return [*stored_segments, requested_segment._replace(first_trial=trial_count, root=root)]


def _find_root(
    segment: DirectorySegment, segments: Sequence[DirectorySegment], store_path: Path
) -> Path:
    """Prefer the root beside the store, unless the directories are where it has been before."""
    store_paths = [store_path, *(Path(other.store_path or store_path) for other in segments)]
    roots = list(dict.fromkeys(path.parent / segment.root for path in store_paths))
    used_roots = (
        root for root in roots if len(roots) > 1 and _list_trial_numbers(root, segment.tag)
    )
    return next(used_roots, roots[0])


def _list_trial_numbers(root: Path, tag: str) -> list[int]:
    names = os.listdir(root) if os.access(root, os.R_OK) and root.is_dir() else []
    prefixes = (name.removesuffix(f"-{tag}") for name in names if name.endswith(f"-{tag}"))
    return [int(prefix) for prefix in prefixes if prefix.isdecimal()]
