"""Transfers a script's changes to the user's modules, such as `config.RATE = 0.1`, to a worker.

The worker imports a module as usual. Each variable that differs from the parent process's is then
replaced, together with the other values in its pickle group. A variable that is equal keeps the
worker's own object. So does an unpicklable value such as a lock, provided that the import has
created an object of the same type.

Arbitrary values are inspected with `type()`, because `isinstance` reads `__class__`, which runs
code on a lazy proxy.
"""

import functools
import inspect
from abc import ABCMeta
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ...user_code import is_user_class
from ..import_guard.protection import Protection
from .output_files import redirect_output_files, share_output_files
from .pickle_groups import PickleGroupBuilder, PickleGroups, ValueReference

#: How deep to search an unpicklable object for picklable members. It also ends reference cycles.
MAX_CAPTURE_DEPTH = 5
#: The attribute in which `ABCMeta` keeps its unpicklable caches.
ABC_CACHE_ATTRIBUTE = "_abc_impl"
MISSING = object()
#: The keys that lead to a nested member: attribute names, dict keys and indices of defaults.
MemberPath = tuple[Any, ...]


@dataclass(frozen=True)
class ObjectState:
    """The members of an object that is not pickled: the worker's import creates its counterpart."""

    #: The type that the counterpart must have. None if the script created the object, in which
    #: case no object in the worker is a valid counterpart.
    type_name: str | None
    members: dict[Any, "ValueReference | ObjectState"]
    #: The open files of an object without members, such as a file or a `csv.writer`.
    output_paths: tuple[Path, ...] = ()


class ModuleStateCapturer:
    """Captures the state of one module in the parent process, adding its values to `builder`."""

    def __init__(
        self, module: ModuleType, builder: PickleGroupBuilder, script_assignments: Collection[str]
    ) -> None:
        self._module = module
        self._builder = builder
        #: The names of the attributes that the script assigns to.
        self._script_assignments = script_assignments

    def capture_state(self) -> ObjectState:
        return self._capture_members(self._module, ())

    def _capture_members(self, owner: Any, path: MemberPath) -> ObjectState:
        members = _get_members(owner) if len(path) < MAX_CAPTURE_DEPTH else {}
        states = {key: self._capture_value(value, (*path, key)) for key, value in members.items()}
        is_created_by_script = not members and bool(path) and path[-1] in self._script_assignments
        type_name = None if is_created_by_script else type(owner).__qualname__
        return ObjectState(type_name, states, () if members else share_output_files(owner))

    def _capture_value(self, value: Any, path: MemberPath) -> ValueReference | ObjectState:
        if not self._is_definition(value, qualified_name=".".join(map(str, path))):
            with suppress(Exception):  # If it is unpicklable, some of its members may not be.
                return self._builder.add_value(value)
        return self._capture_members(value, path)

    def _is_definition(self, value: Any, qualified_name: str) -> bool:
        """Return whether `value` is the module's own `def` or `class` named `qualified_name`.

        Those are pickled by name, which would lose changes to their attributes and defaults.
        """
        if _is_dispatcher(value):
            return (value.__module__, value.__qualname__) == (self._module.__name__, qualified_name)
        if type(value) is FunctionType:
            return value.__globals__ is vars(self._module) and value.__qualname__ == qualified_name
        # A custom metaclass, as of an enum or an ORM model, manages its classes' attributes.
        return (
            type(value) in (type, ABCMeta)
            and value.__module__ == self._module.__name__
            and value.__qualname__ == qualified_name
        )


class _Binding(NamedTuple):
    """Pairs the member `path[-1]` of `owner`, in the worker, with the parent process's value."""

    owner: Any
    path: MemberPath
    local_value: Any
    #: None if the parent's value is unpicklable and has no counterpart in the worker.
    reference: ValueReference | None


def restore_module_states(
    modules: list[tuple[ModuleType, ObjectState]], groups: PickleGroups, protection: Protection
) -> Iterator[MemberPath]:
    """Apply captured states to newly imported modules, in a worker process.

    Yield the path, starting with the module's name, of each member that could not be restored.
    """
    bindings = [
        binding
        for module, state in modules
        for binding in _iter_bindings(module, state, (module.__name__,), protection)
    ]
    # A group is applied either completely or not at all, so that its values keep sharing objects.
    # A group is in use if the objective or a process-wide setting refers to it.
    group_ids_to_apply = {
        groups.get_group_id(reference)
        for _, _, local_value, reference in bindings
        if reference
        and (
            groups.is_in_use(reference)
            or local_value is MISSING
            or not reference.matches_value(local_value)
        )
    }
    for owner, path, local_value, reference in bindings:
        if reference is None:
            yield path
        elif groups.get_group_id(reference) in group_ids_to_apply:
            try:
                _set_member(owner, path[-1], groups.load_value(reference))
            except Exception:
                if not reference.matches_value(local_value):
                    yield path


def _iter_bindings(
    owner: Any, state: ObjectState, path: MemberPath, protection: Protection
) -> Iterator[_Binding]:
    """Also redirect the files of the objects that the worker keeps."""
    redirect_output_files(owner, state.output_paths, protection)
    local_members = _get_members(owner)
    for key, captured in state.members.items():
        local_value = local_members.get(key, MISSING)
        if isinstance(captured, ValueReference):
            yield _Binding(owner, (*path, key), local_value, captured)
        elif local_value is not MISSING and type(local_value).__qualname__ == captured.type_name:
            yield from _iter_bindings(local_value, captured, (*path, key), protection)
        else:
            yield _Binding(owner, (*path, key), local_value, None)


def _get_members(owner: Any) -> dict[Any, Any]:
    """Return the members that can be transferred separately. Library objects are opaque."""
    owner_type = type(owner)
    if issubclass(owner_type, dict):
        # `dict.items` bypasses a subclass's override. Keys of these types compare by value, so
        # they also match in the worker.
        return {key: value for key, value in dict.items(owner) if type(key) in (str, int, tuple)}
    if _is_dispatcher(owner):
        # The worker's import registers the module's own implementations.
        registry = {
            cls: function
            for cls, function in owner.registry.items()
            if getattr(function, "__module__", None) != owner.__module__
        }
        return {"registry": registry}
    if owner_type is FunctionType:
        # Positional defaults are keyed by index, so that each one is transferred separately.
        defaults = dict(enumerate(owner.__defaults__ or ()))
        special_members = {"__code__": owner.__code__, "__kwdefaults__": owner.__kwdefaults__}
        return special_members | defaults | _get_state_attributes(owner)
    is_namespace = issubclass(owner_type, ModuleType | type | SimpleNamespace | Namespace)
    if is_namespace or is_user_class(owner_type):
        return _get_state_attributes(owner)
    return {}


def _is_dispatcher(value: Any) -> bool:
    """Return whether `functools.singledispatch` created `value`."""
    is_wrapper = type(value) is FunctionType and value.__globals__ is vars(functools)
    return is_wrapper and "registry" in vars(value)


def _get_state_attributes(owner: Any) -> dict[Any, Any]:
    # `getattr_static` does not call `__getattr__` on an object that has only slots.
    attributes = inspect.getattr_static(owner, "__dict__", None) and vars(owner).copy()
    return {name: value for name, value in (attributes or {}).items() if _is_state(name, value)}


def _is_state(name: str, value: Any) -> bool:
    """Return whether an attribute is the user's state, and not managed by the interpreter."""
    value_type = type(value)
    if value_type is FunctionType:
        # Special methods count too: a dataclass keeps its field defaults in `__init__`.
        return not name.startswith(("__annotate", "__wrapped__"))
    if issubclass(value_type, ModuleType):
        # The import system binds a submodule in its package when the worker imports it.
        return not str(vars(value).get("__name__")).endswith(f".{name}")
    is_descriptor = hasattr(value_type, "__get__")
    return not name.startswith("__") and name != ABC_CACHE_ATTRIBUTE and not is_descriptor


def _set_member(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, dict):
        owner[key] = value
    elif _is_dispatcher(owner):
        for cls, function in value.items():
            owner.register(cls, function)
    elif isinstance(key, int):
        owner.__defaults__ = (*owner.__defaults__[:key], value, *owner.__defaults__[key + 1 :])
    else:
        setattr(owner, key, value)
