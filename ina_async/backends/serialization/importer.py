"""An import hook that makes each import in a worker end in the state that the parent process has.

| The module | Its import in a worker |
|---|---|
| The user's, imported by the parent | Runs a snapshot, modifies no file, and gets its variables |
| The user's, imported only by workers | If repeated, modifies no file written during the run |
| A library with process-wide settings | Gets the parent's settings |
"""

import inspect
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ...errors import BackendError
from ...user_code import DependencyGraph, is_user_file, is_user_module
from ..import_guard.guard import ImportGuard
from ..import_guard.statements import StatementRunner
from .assignments import find_lazy_globals, find_script_assignments
from .environment import AssignedVariables, EnvironmentRestorer
from .generated_paths import PathVariables, capture_paths, restore_path, split_statements
from .module_state import ModuleStateCapturer, ObjectState, restore_module_states
from .pickle_groups import PickleGroupBuilder
from .process_settings import SettingsRestorer, capture_settings, suppress_diagnostics
from .standard_streams import STREAM_DESCRIPTORS, StreamState

#: Calling a function uses these attributes, although no bytecode names them.
IMPLICIT_FUNCTION_ATTRIBUTES = {"__code__", "__kwdefaults__"}
#: Creates the context in which the top-level code of each user module is executed.
ImportContext = Callable[[], AbstractContextManager[None]]
#: Creates the context in which the module that it receives is executed.
ModuleContext = Callable[[ModuleType], AbstractContextManager[None]]
#: In the parent process, this module is first imported when the first run starts.
FIRST_RUN_STARTED_AT = time.time()


@dataclass(frozen=True)
class _ModuleSnapshot:
    path: str
    #: Read when the run starts, so that a restarted worker does not see later edits to the file.
    source: bytes
    state: ObjectState
    paths: PathVariables


class SnapshotImporter:
    """Snapshots the user's modules in the parent process, and imports them in a worker.

    In the worker it is a `sys.meta_path` finder, so a module that is never imported costs nothing.
    `payload` is pickled together with the modules' variables, because it may share objects with
    them. `dependencies` determines which variables must be restored for the run to proceed.
    """

    def __init__(self, payload: Any, dependencies: DependencyGraph) -> None:
        builder = PickleGroupBuilder()
        self._payload_reference = builder.add_value(payload)
        self._snapshots = _capture_user_modules(builder)
        setting_references = capture_settings(builder)
        self._groups = builder.build_groups()
        self._settings = SettingsRestorer(setting_references, self._groups)
        self._environment = EnvironmentRestorer()
        self._streams = list(map(StreamState.capture_stream, STREAM_DESCRIPTORS))
        lazy_globals = {
            name for function in dependencies.functions for name in find_lazy_globals(function)
        }
        self._required_variables = dependencies.names - lazy_globals
        self._referenced_keys = dependencies.names | dependencies.strings
        self._first_run_started_at = FIRST_RUN_STARTED_AT
        self._parent_host = platform.node()
        self._executed_module_names: set[str] = set()
        self._delegated_module_names: set[str] = set()
        self._import_depth = 0
        self._modules_to_restore: list[ModuleType] = []

    def load_payload(
        self,
        import_context: ImportContext,
        pool_directory: Path,
        assigned_variables: AssignedVariables,
    ) -> Any:
        """Install the import hook in this process, then unpickle the payload."""
        self._import_context = import_context
        self._pool_directory = pool_directory
        self._guard = ImportGuard(platform.node() == self._parent_host)
        sources = [snapshot.source for snapshot in self._snapshots.values()]
        self._environment.compare_with_parent(assigned_variables, sources)
        sys.meta_path.insert(0, self)
        with self._restore_states_on_exit():
            payload = self._groups.load_value(self._payload_reference)
        for stream in self._streams:
            stream.open_parent_file()
        return payload

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._snapshots:
            return self._find_spec_without_snapshot(name, path, target)
        origin = self._snapshots[name].path
        # On another machine the module may be at a different path. Use that as `__file__`, so that
        # the module finds the data files next to it.
        if not os.path.exists(origin) and (local_spec := PathFinder.find_spec(name, path)):
            origin = local_spec.origin or origin
        return spec_from_file_location(name, origin, loader=_SnapshotLoader(name, origin, self))

    def execute_module(
        self, module: ModuleType, compile_source: Callable[[bytes], CodeType]
    ) -> None:
        snapshot, protection = self._snapshots[module.__name__], self._guard.protection
        runner = StatementRunner(vars(module), lambda: snapshot.source, protection, -math.inf)
        with self._restore_states_on_exit():
            with self._import_context(), ExitStack() as exit_stack:
                if is_first_execution := self._register_execution(module.__name__):
                    self._suppress_side_effects(exit_stack)
                if is_first_execution and snapshot.paths:
                    for statements, names in split_statements(snapshot.source, snapshot.paths):
                        runner.execute_statements(statements)
                        for name in names:
                            restore_path(vars(module), name, snapshot.paths[name], protection)
                else:
                    with runner.continue_after_error():
                        exec(compile_source(snapshot.source), vars(module))
            self._modules_to_restore.append(module)

    def _suppress_side_effects(self, exit_stack: ExitStack) -> None:
        """The parent process has already had the import's effects and its output."""
        protection = self._guard.protection
        if not protection.has_run_in_parent:  # The rest of an outer import needs these changes.
            exit_stack.enter_context(self._environment.restore_on_exit())
            for stream in self._streams:
                exit_stack.enter_context(stream.restore_on_exit(protection))
        exit_stack.enter_context(self._guard.enable_protection(lambda: -math.inf))
        exit_stack.enter_context(suppress_diagnostics())

    def _register_execution(self, name: str) -> bool:
        """Return whether this is the module's first execution. A reload is the user's intent."""
        is_first_execution = name not in self._executed_module_names
        self._executed_module_names.add(name)
        return is_first_execution

    def _find_spec_without_snapshot(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        # Another finder may also delegate to all of `sys.meta_path`.
        if name in self._delegated_module_names:
            return None
        self._delegated_module_names.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._delegated_module_names.remove(name)
        if spec and spec.loader:
            if self._settings.is_pending(name):
                _execute_in_context(spec, lambda _: self._configure_library_on_exit(name))
            elif spec.has_location and is_user_file(spec.origin):
                _execute_in_context(spec, self._enable_run_file_protection)
        return spec

    @contextmanager
    def _configure_library_on_exit(self, library: str) -> Iterator[None]:
        with self._restore_states_on_exit():
            with suppress_diagnostics():
                yield
            self._settings.apply_available_settings(library)

    @contextmanager
    def _enable_run_file_protection(self, module: ModuleType) -> Iterator[None]:
        """Until one worker has completed the import, its files may be partial and are rewritten."""
        name = module.__name__
        marker_path = self._pool_directory / f"imported-{name}"

        def get_cutoff_time() -> float:
            return self._first_run_started_at if marker_path.exists() else math.inf

        with ExitStack() as exit_stack:
            if self._register_execution(name):
                exit_stack.enter_context(self._guard.enable_protection(get_cutoff_time))
                runner = StatementRunner(
                    vars(module),
                    lambda: inspect.getsource(module),
                    self._guard.protection,
                    self._first_run_started_at,
                )
                exit_stack.enter_context(runner.continue_after_error())
            yield
        with suppress(OSError):
            marker_path.write_bytes(b"")

    @contextmanager
    def _restore_states_on_exit(self) -> Iterator[None]:
        """Restore new modules' state and the settings once the outermost import has finished.

        Before that, unpickling could access a partially initialized module. If the import changed
        a setting, the parent's value is set again, since the parent has run that import too.
        """
        is_outermost = self._import_depth == 0
        if is_outermost:
            self._settings.save_settings()
        self._import_depth += 1
        try:
            yield
            if is_outermost:
                # Unpickling a state or a setting can import further modules.
                while self._modules_to_restore or self._settings.load_pending_settings():
                    modules, self._modules_to_restore = self._modules_to_restore, []
                    self._restore_states(modules)
                self._settings.write_settings()
                self._guard.exit_handlers.record_states()
        finally:
            self._import_depth -= 1

    def _restore_states(self, modules: list[ModuleType]) -> None:
        states = [(module, self._snapshots[module.__name__].state) for module in modules]
        for failed_path in restore_module_states(states, self._groups, self._guard.protection):
            # A failure is an error only if the objective's code names every key on the path.
            _, variable, *nested_keys = failed_path
            explicit_keys = set(nested_keys) - IMPLICIT_FUNCTION_ATTRIBUTES
            if variable in self._required_variables and explicit_keys <= self._referenced_keys:
                raise BackendError(
                    f"{'.'.join(map(str, failed_path))} was assigned at run time, and cannot be "
                    "pickled for a worker process; create it in the objective or in setup=, or use "
                    "backend='thread'"
                )


class _SnapshotLoader(SourceFileLoader):
    """Executes the snapshot's source. It reads neither the file nor its cached bytecode."""

    def __init__(self, name: str, path: str, importer: SnapshotImporter) -> None:
        super().__init__(name, path)
        self._importer = importer

    def exec_module(self, module: ModuleType) -> None:
        self._importer.execute_module(module, lambda source: self.source_to_code(source, self.path))


class _ContextLoader:
    """Delegates to `loader`, and executes the module inside a context."""

    def __init__(self, loader: Any, create_context: ModuleContext) -> None:
        self._loader = loader
        self._create_context = create_context

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with self._create_context(module):
            self._loader.exec_module(module)


def _execute_in_context(spec: Any, create_context: ModuleContext) -> None:
    spec.loader = _ContextLoader(spec.loader, create_context)


def _capture_user_modules(builder: PickleGroupBuilder) -> dict[str, _ModuleSnapshot]:
    script_assignments = find_script_assignments()
    snapshots: dict[str, _ModuleSnapshot] = {}
    for name, module in sys.modules.copy().items():
        # `__main__` is pickled by value. An entry whose name differs from `__name__` is an alias.
        if is_user_module(module) and module.__name__ == name != "__main__":
            path = vars(module).get("__file__") or ""
            with suppress(OSError):  # It was imported from an archive, or its file was deleted.
                if path.endswith(".py"):
                    source = Path(path).read_bytes()
                    state = ModuleStateCapturer(module, builder, script_assignments).capture_state()
                    paths = capture_paths(vars(module), script_assignments)
                    snapshots[name] = _ModuleSnapshot(path, source, state, paths)
    return snapshots
