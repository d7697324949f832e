"""A resume detects a changed value of a labelled `Choice`, and ignores run-time state."""

import argparse
import asyncio
import dataclasses
import enum
import functools
import random
import shutil
import tempfile
import time
import uuid
from collections import UserDict, deque
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pydantic
import pytest
from scipy.sparse import csr_matrix
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import ina_async as ina
from ina_async.resume.fingerprint import compute_fingerprint


class Model:
    def __init__(self, width, api_key=None, semaphore=None):
        self._width, self.api_key, self.semaphore = width, api_key, semaphore
        self.created_at, self.rng = time.time_ns(), random.Random()

    def predict(self):
        return self._width


class KeywordConfig:
    def __init__(self, **options):
        self.__dict__.update(options)
        self.created_at = time.time_ns()


class RenamingModel:
    def __init__(self, width, password, clock=time.time_ns, **options):
        self.size = 2 * int(width)
        self.layer_count = options.get("depth", 1)
        self.login = password
        self.started_at = clock()
        self.deadline = time.time_ns() + width
        self.remaining_calls = width
        self.consume_calls()

    def consume_calls(self):
        self.remaining_calls -= random.random()


@dataclasses.dataclass
class DataclassConfig:
    width: int
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)


@attrs.define
class AttrsConfig:
    width: int
    created_at: int = attrs.Factory(time.time_ns)


class PydanticConfig(pydantic.BaseModel):
    width: int
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


def create_cyclic_object(width):
    node = argparse.Namespace(width=width)
    node.parent = node
    return node


VALUE_FACTORIES = {
    "estimator": lambda width: make_pipeline(Ridge(alpha=width)),
    "partial": lambda width: functools.partial(round, ndigits=width),
    "instance": lambda width: Model(width, uuid.uuid4().hex, asyncio.Semaphore(2)),
    "method": lambda width: Model(width).predict,
    "dataclass": DataclassConfig,
    "attrs": AttrsConfig,
    "pydantic": lambda width: PydanticConfig(width=width),
    "namespace": lambda width: argparse.Namespace(width=width),
    "array": lambda width: np.r_[np.zeros(5000), width, np.zeros(5000)][::2],
    "closure": lambda width: lambda: width,
    "default": lambda width: lambda value=width: value,
    "function": lambda width: [np.mean, np.median][width - 1],
    "ufunc": lambda width: [np.sin, np.cos][width - 1],
    "class": lambda width: [Ridge, Model][width - 1],
    "enum": lambda width: enum.Enum("Size", "small big")(width),
    "set": lambda width: {"a", "b", width},
    "relative path": lambda width: Path(f"v{width}", "train.csv"),
    "absolute path": lambda width: Path(f"/data/v{width}/train.csv"),
    "temporary path": lambda width: Path(tempfile.mktemp(dir="/data"), f"v{width}", "train.csv"),
    "swapped paths": lambda width: {"a": Path(f"/{width}"), "b": Path(f"/{3 - width}")},
    "set of paths": lambda width: {Path("/a"), Path("/b"), Path(f"/{width}")},
    "keywords": lambda width: KeywordConfig(width=width, api_key=uuid.uuid4().hex),
    "renamed argument": lambda width: RenamingModel(width, uuid.uuid4().hex[:8]),
    "renamed keyword": lambda width: RenamingModel(1, None, depth=width),
    "eos_token": lambda width: {"eos_token": f"<{width}>", "openai_key": uuid.uuid4().hex},
    "sort_key": lambda width: {"sort_key": [None, "price"][width - 1]},
    "data frame": lambda width: pd.DataFrame({"a": [width], "b": ["text"]}),
    "column name": lambda width: pd.DataFrame({width: [0]}),
    "series": lambda width: pd.Series(["a"], index=[width]),
    "sparse matrix": lambda width: csr_matrix([[0, width]]),
    "other containers": lambda width: UserDict(items=deque([width])),
    "integer keys": lambda width: {0: 1, "other": width, "Authorization": uuid.uuid4().hex},
    "cycle": create_cyclic_object,
}


@pytest.mark.parametrize("create_value", VALUE_FACTORIES.values(), ids=VALUE_FACTORIES)
def test_only_a_changed_value_is_rejected(create_value):
    def open_search(width):
        space = {"model": ina.Choice({"big": create_value(width)})}
        return ina.Search(space, store="run.db", strategy="classic")

    search = open_search(1)
    search.tell(search.ask(), 0)
    assert open_search(1).best.score == 0
    with pytest.raises(ina.AnotherRun, match="model='big' has changed"):
        open_search(2)


@pytest.mark.parametrize("store", ["run.db", "output/run.db"])
def test_paths_can_move_with_the_project(store):
    def open_search(project, version="v1", store_directory=None):
        paths = [Path(project, version, "train.csv").resolve(), Path("/data/test.csv")]
        space = {"data": ina.Choice({"all": paths})}
        return ina.Search(space, store=Path(store_directory or project, store))

    Path("project/output").mkdir(parents=True)
    search = open_search("project")
    search.tell(search.ask(), 0)
    shutil.copytree("project", "archive/renamed")
    assert open_search("archive/renamed").best.score == 0
    assert open_search("project", store_directory="archive/renamed").best.score == 0
    with pytest.raises(ina.AnotherRun, match="has changed"):
        open_search("archive/renamed", "v2")


def test_fitting_does_not_change_the_fingerprint():
    pipeline = make_pipeline(Ridge(alpha=2))
    expected = compute_fingerprint(pipeline)
    assert compute_fingerprint(pipeline.fit([[0], [1]], [0, 1])) == expected


def test_value_that_trials_modify_can_be_resumed_and_recreated(run_engine):
    def objective(params):
        params["model"]["cache"].append(params["x"])
        return params["x"]

    def create_space(model):
        return {"x": ina.Float(0, 1), "model": ina.Choice({"big": model})}

    model = {"width": 1, "cache": []}
    for trial_count, value in enumerate([model, model, model, {"width": 1, "cache": []}], 1):
        assert len(run_engine(objective, trial_count, create_space(value)).trials) == trial_count
    with pytest.raises(ina.AnotherRun, match="has changed"):
        run_engine(objective, 5, create_space(model | {"width": 2}))


@pytest.mark.slow
def test_fingerprints_are_the_same_in_other_processes(programs, monkeypatch):
    script = programs.write(f"""
        import runpy, sys, threading, httpx, logging, numpy, scipy.stats
        from ina_async.resume.fingerprint import compute_fingerprint

        values = [create(1) for create in runpy.run_path({__file__!r})["VALUE_FACTORIES"].values()]
        values += [object(), threading.Lock(), threading.Thread(), httpx.Client(), sys.stdout]
        values += [logging.getLogger(), numpy.random.default_rng(), scipy.stats.norm(1)]
        print(list(map(compute_fingerprint, values)))
    """)
    outputs = set()
    for hash_seed in ("1", "2"):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        outputs.add(programs.run(script).stdout)
    assert len(outputs) == 1
