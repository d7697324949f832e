"""Losslessly adapts names and values to MLflow's limits on characters and length."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

#: MLflow allows 250 characters. The rest is reserved for a prefix and a suffix.
MAX_KEY_LENGTH = 230
#: The longest param or tag value that every MLflow store accepts.
MAX_VALUE_LENGTH = 5000
#: Keeps a request under MLflow's limit of 1 MB, even if every character is escaped.
MAX_CHARACTERS_PER_REQUEST = 60_000
INVALID_CHARACTER_PATTERN = re.compile(r"[^\w.\- /]" if os.name == "nt" else r"[^\w.\- /:]")
#: MLflow treats a key as a path, which must be relative and normalized.
INVALID_PATH_PATTERN = re.compile(r"^\.\.|(^|/)\.{0,2}(/|$)")


class Batch:
    """The metrics, params and tags to log to one run. A file store keeps a file per key."""

    def __init__(self, is_file_store: bool) -> None:
        self.metrics: list[Metric] = []
        self._params_and_tags: list[Param | RunTag] = []
        self._original_names: dict[str, str] = {}
        self._is_file_store = is_file_store

    def assign_keys(self, names: Iterable[str]) -> dict[str, str]:
        """Return a unique, valid MLflow key for each name: the name itself where possible."""
        keys = {name: _sanitize_name(name) for name in names}
        used_keys = set()
        if self._is_file_store:  # The file `val` would conflict with the directory of `val/loss`.
            used_keys = {key[: m.start()] for key in keys.values() for m in re.finditer("/", key)}
        for name in sorted(keys, key=lambda name: (keys[name] != name, name)):
            while keys[name] in used_keys:
                keys[name] += "_"
            used_keys.add(keys[name])
        self._original_names |= {key: name for name, key in keys.items() if key != name}
        return keys

    def add_param(self, key: str, value: Any) -> None:
        first_chunk, *other_chunks = _split_value(value)
        self._params_and_tags.append(Param(key, first_chunk))
        self._add_continuation_tags(f"param.{key}", other_chunks)

    def add_tags(self, tags: Mapping[str, Any]) -> None:
        for key, value in tags.items():
            first_chunk, *other_chunks = _split_value(value)
            self._params_and_tags.append(RunTag(key, first_chunk))
            self._add_continuation_tags(key, other_chunks)

    def _add_continuation_tags(self, key: str, chunks: list[str]) -> None:
        for part_number, chunk in enumerate(chunks, start=2):
            self._params_and_tags.append(RunTag(f"{key}.part{part_number}", chunk))

    def send_requests(self, client: MlflowClient, run_id: str) -> None:
        if self._original_names:
            self.add_tags({"ina.renamed": json.dumps(self._original_names, ensure_ascii=False)})
        requests: list[list[Param | RunTag]] = [[]]
        for entry in self._params_and_tags:
            if sum(len(queued.value) for queued in requests[-1]) > MAX_CHARACTERS_PER_REQUEST:
                requests.append([])
            requests[-1].append(entry)
        for index, entries in enumerate(requests):
            params = [entry for entry in entries if isinstance(entry, Param)]
            tags = [entry for entry in entries if isinstance(entry, RunTag)]
            metrics = self.metrics if index == 0 else []
            client.log_batch(run_id, metrics, params, tags, synchronous=True)


def _sanitize_name(name: str) -> str:
    key = INVALID_CHARACTER_PATTERN.sub("_", name)[:MAX_KEY_LENGTH]
    return (re.sub(r"[./]", "_", key) or "_") if INVALID_PATH_PATTERN.search(key) else key


def _split_value(value: Any) -> list[str]:
    """Return `str(value)` as one or more chunks of at most MAX_VALUE_LENGTH characters."""
    # Databases reject lone surrogates, and PostgreSQL also rejects NUL.
    text = str(value).encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    offsets = range(0, len(text) or 1, MAX_VALUE_LENGTH)
    return [text[offset : offset + MAX_VALUE_LENGTH] for offset in offsets]
