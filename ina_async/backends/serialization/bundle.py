"""Bundles an objective with everything that it needs to behave the same in another process."""

import mmap
import multiprocessing
import pickle
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from ...errors import BackendError
from ...user_code import DependencyGraph, Namespace
from ..evaluation import Objective
from ..setup import ObjectiveWithSetup
from .environment import AssignedVariables
from .importer import ImportContext, SnapshotImporter
from .pickling import is_picklable

#: The alignment of each buffer in the memory-mapped file, for SIMD instructions on arrays.
BUFFER_ALIGNMENT_BYTES = 64
#: With `__spec__`, these let `multiprocessing` re-import the script in a worker's spawned child.
MAIN_LOCATION_ATTRIBUTES = ("__file__", "__package__")
#: Code that calls one of these, such as `torch.load`, may unpickle any of the script's classes.
UNPICKLING_FUNCTION_NAMES = {"load", "loads", "read_pickle"}


class ObjectiveBundle:
    """An objective, the script's definitions that it uses, and snapshots of the user's modules."""

    def __init__(self, objective: Objective) -> None:
        main_globals = vars(sys.modules["__main__"])
        dependencies = (
            DependencyGraph(objective.objective, objective.setup)
            if isinstance(objective, ObjectiveWithSetup)
            else DependencyGraph(objective)
        )
        try:
            payload = objective, _find_dynamically_used_globals(main_globals, dependencies)
            self._importer = SnapshotImporter(payload, dependencies)
        except BackendError:
            raise
        except Exception as error:
            raise BackendError(
                f"{_describe_unpicklable_value(dependencies)} cannot be pickled for a worker "
                f"process ({error}); create locks, connections and open files in the objective or "
                "in setup=, or use backend='thread'"
            ) from error
        self._main_attributes: Namespace = {
            name: main_globals[name] for name in MAIN_LOCATION_ATTRIBUTES if name in main_globals
        }
        # `multiprocessing` needs only the spec's name, and its loader may be unpicklable.
        spec = main_globals.get("__spec__")
        self._main_attributes["__spec__"] = spec and ModuleSpec(spec.name, None)
        method = multiprocessing.get_start_method(allow_none=True)
        self._start_method = method if method in ("fork", "forkserver", "spawn") else None

    def unpack_objective(
        self,
        import_context: ImportContext,
        pool_directory: Path,
        assigned_variables: AssignedVariables,
    ) -> Objective:
        """Replace this process's `__main__`, install the import hook, and return the objective."""
        main_module = ModuleType("__main__")
        vars(main_module).update(self._main_attributes)
        # A spawned child imports the script as `__mp_main__`, and its pickles use that name.
        sys.modules["__main__"] = sys.modules["__mp_main__"] = main_module
        # loky sets the default start method to "loky", which `multiprocessing` cannot use.
        multiprocessing.set_start_method(self._start_method, force=True)
        payload: tuple[Objective, Namespace] = self._importer.load_payload(
            import_context, pool_directory, assigned_variables
        )
        objective, dynamic_globals = payload
        vars(main_module).update(dynamic_globals)
        return objective

    def save_to_directory(self, directory: Path) -> None:
        """Write the bundle once for all workers, with its buffers in a file that they can map."""
        spans = []
        with (directory / "buffers").open("wb") as buffer_file:

            def write_buffer(buffer: pickle.PickleBuffer) -> None:
                padding = BUFFER_ALIGNMENT_BYTES - buffer_file.tell() % BUFFER_ALIGNMENT_BYTES
                buffer_file.write(bytes(padding))
                start = buffer_file.tell()
                spans.append((start, start + buffer_file.write(buffer.raw())))

            with (directory / "pickle").open("wb") as pickle_file:
                pickle.dump(self, pickle_file, protocol=5, buffer_callback=write_buffer)
        (directory / "spans").write_bytes(pickle.dumps(spans))

    @staticmethod
    def from_directory(directory: Path) -> "ObjectiveBundle":
        spans = pickle.loads((directory / "spans").read_bytes())
        with (directory / "buffers").open("rb") as buffer_file:
            # Copy-on-write: the workers share the memory, except for the pages that one modifies.
            data = memoryview(mmap.mmap(buffer_file.fileno(), 0, access=mmap.ACCESS_COPY))
        buffers = [data[start:end] for start, end in spans]
        with (directory / "pickle").open("rb") as pickle_file:
            bundle: ObjectiveBundle = pickle.load(pickle_file, buffers=buffers)
        return bundle


def _find_dynamically_used_globals(
    main_globals: Namespace, dependencies: DependencyGraph
) -> Namespace:
    """Return the script's globals that the objective may use without naming them.

    cloudpickle includes only the globals that a function's bytecode names. That misses those used
    through `globals()[name]`, and the classes of objects that the objective unpickles.
    """
    if not any(function.__globals__ is main_globals for function in dependencies.functions):
        return {}
    if any(namespace is main_globals for namespace in dependencies.dynamic_namespaces):
        candidates = {
            name: value for name, value in main_globals.items() if not name.startswith("_")
        }
    elif dependencies.names & UNPICKLING_FUNCTION_NAMES:
        candidates = {
            name: value for name, value in main_globals.items() if isinstance(value, type)
        }
    else:
        return {}
    return {name: value for name, value in candidates.items() if is_picklable(value)}


def _describe_unpicklable_value(dependencies: DependencyGraph) -> str:
    """Return the subject of the error message: an unpicklable global of the script, if any."""
    for namespace, name in dependencies.variables:
        value = namespace[name]
        is_script_data = namespace.get("__name__") == "__main__" and not callable(value)
        if is_script_data and not is_picklable(value):
            return f"{name}, which the objective uses,"
    return "the objective"
