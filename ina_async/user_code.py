"""Distinguishes the user's code from installed packages, and finds what an objective depends on.

Objects are inspected with `type()`, `object.__getattribute__` and `inspect.getattr_static`. Normal
attribute access, including `isinstance`, would run code on a lazy module or a proxy.
"""

import dis
import functools
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

INSTALLED_DIRECTORIES = {
    sysconfig.get_path("stdlib"),
    os.path.join(sys.base_exec_prefix, "DLLs"),  # The standard library's extensions on Windows.
    # On Windows this list includes the environment's root, which may also be the project's root.
    *(set(site.getsitepackages()) - set(site.PREFIXES)),
    site.getusersitepackages(),
    # This package, even in a source checkout. Otherwise upgrading it would change source digests.
    os.path.dirname(__file__),
}
#: With the trailing separator, `env` does not match `env_models`.
INSTALLED_PATH_PREFIXES = (
    *(os.path.normcase(os.path.join(directory, "")) for directory in INSTALLED_DIRECTORIES),
    "<frozen",
)
#: A longer list, tuple or dict is assumed to be data, and is not searched for functions.
MAX_CONTAINER_LENGTH = 100
#: This module is in a lower layer than `ina_async.Engine`, and cannot import it.
ENGINE_CLASS_NAME = "Engine"
ATTRIBUTE_OPNAMES = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")

Namespace = dict[str, Any]


def is_user_file(path: object) -> bool:
    if not isinstance(path, str):
        return False
    path = os.path.normcase(path)
    is_in_any_environment = "site-packages" in path.split(os.sep)
    return not is_in_any_environment and not path.startswith(INSTALLED_PATH_PREFIXES)


def is_user_module(module: object) -> bool:
    if not issubclass(type(module), ModuleType):
        return False
    namespace = object.__getattribute__(module, "__dict__")
    is_namespace_package = namespace.get("__file__") is None
    paths = namespace.get("__path__", ()) if is_namespace_package else [namespace["__file__"]]
    return namespace.get("__name__") == "__main__" or any(map(is_user_file, paths))


def is_user_class(cls: type) -> bool:
    return is_user_module(sys.modules.get(cls.__module__))


class DependencyGraph:
    """The user's functions, classes and global variables that are reachable from some roots.

    The traversal follows global names, closures, defaults, partials, small containers and the
    attributes of user objects. `root` is visited even if it is in an installed package.
    """

    def __init__(self, root: Any, *other_roots: Any) -> None:
        self.functions: list[FunctionType] = []
        self.classes: list[type] = []
        #: The global variables that are read, as (module namespace, name).
        self.variables: list[tuple[Namespace, str]] = []
        #: The modules imported inside functions. `from a import b` adds both `a` and `a.b`.
        self.imports: set[str] = set()
        #: The global and attribute names that are read.
        self.names: set[str] = set()
        #: The string operands of all instructions, which include literal dict keys.
        self.strings: set[str] = set()
        #: The namespaces that are accessed with computed names, as in `globals()[name]`.
        self.dynamic_namespaces: list[Namespace] = []
        #: By id. Keeping the object prevents its id from being reused.
        self._visited: dict[int, Any] = {}
        self._stack = [*other_roots]
        self._visit_object(root, is_root=True)
        while self._stack:
            self._visit_object(self._stack.pop())

    def _visit_object(self, target: Any, is_root: bool = False) -> None:
        if id(target) in self._visited:
            return
        self._visited[id(target)] = target
        target_type = type(target)
        if issubclass(target_type, functools.partial):
            self._visit_object(target.func, is_root)
            self._stack += [*target.args, *target.keywords.values()]
        elif target_type is MethodType:
            self._visit_object(target.__func__, is_root)
            self._stack.append(target.__self__)
        elif target_type is FunctionType:
            if is_root or is_user_file(target.__code__.co_filename):
                self._visit_function(target)
        elif issubclass(target_type, type):
            self._visit_class(target)
        elif target_type in (dict, list, tuple):
            if len(target) <= MAX_CONTAINER_LENGTH:
                self._stack += target.values() if target_type is dict else target
        else:
            self._visit_instance(target, is_root)
        # A library's decorator, such as `functools.cache`, may wrap a user function.
        if wrapped := callable(target) and inspect.getattr_static(target, "__wrapped__", None):
            self._visit_object(wrapped, is_root)

    def _visit_instance(self, instance: Any, is_root: bool) -> None:
        cls = type(instance)
        if is_root:
            self._visit_object(inspect.getattr_static(cls, "__call__"), is_root)
        if is_user_class(cls):
            self._stack.append(cls)
            with suppress(AttributeError):  # The class uses `__slots__`.
                self._stack += object.__getattribute__(instance, "__dict__").values()

    def _visit_class(self, cls: type) -> None:
        if not is_user_class(cls):
            return
        self.classes.append(cls)
        self._stack += cls.__bases__
        for member in vars(cls).values():
            match member:
                case classmethod() | staticmethod():
                    self._stack.append(member.__func__)
                case property():
                    self._stack.append(member.fget)
                case functools.cached_property():
                    self._stack.append(member.func)
                case _:
                    self._stack.append(member)

    def _visit_function(self, function: FunctionType) -> None:
        self.functions.append(function)
        self._stack += [*(function.__defaults__ or ()), function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                self._stack.append(cell.cell_contents)
        instructions = list(iter_instructions(function.__code__))
        global_names = collect_operands(instructions, "LOAD_GLOBAL", "LOAD_NAME")
        attribute_names = collect_operands(instructions, *ATTRIBUTE_OPNAMES)
        imports = set(_find_imports(instructions, function.__globals__.get("__package__")))
        self.names |= global_names | attribute_names
        self.imports |= imports
        operands = [instruction.argval for instruction in instructions]
        self.strings |= {operand for operand in operands if isinstance(operand, str)}
        modules = self._visit_variables(function.__globals__, global_names)
        uses_sys_modules = "sys" in global_names and "modules" in attribute_names
        if global_names & {"globals", "eval"} or uses_sys_modules:
            self._visit_dynamic_namespace(function.__globals__)
        modules += filter(is_user_module, map(sys.modules.get, imports))
        # Bytecode does not say which object an attribute is read from, so look up every attribute
        # name in every module. The list grows during the loop, to follow `package.module.function`.
        for module in modules:
            if global_names & {"getattr", "vars"}:
                self._visit_dynamic_namespace(vars(module))
            nested_modules = self._visit_variables(vars(module), attribute_names)
            modules += [nested for nested in nested_modules if nested not in modules]

    def _visit_dynamic_namespace(self, namespace: Namespace) -> None:
        """Visit all functions and classes in `namespace`: `getattr(models, name)` may use any."""
        self.dynamic_namespaces.append(namespace)
        for value in namespace.values():
            # A function that creates the Engine, typically `main`, calls the objective and is not
            # called by it. Otherwise, editing `trials=` there would change the source digest.
            is_function = type(value) is FunctionType and not _references_engine(value)
            if is_function or issubclass(type(value), type):
                self._stack.append(value)

    def _visit_variables(self, namespace: Namespace, names: Iterable[str]) -> list[Any]:
        """Visit the `names` that exist in `namespace`, and return the user modules among them."""
        values = {name: namespace[name] for name in names if name in namespace}
        self.variables += [(namespace, name) for name in values]
        self._stack += values.values()
        return list(filter(is_user_module, values.values()))


def _references_engine(function: FunctionType) -> bool:
    """Return whether `function` uses this package's `Engine`, or an alias or subclass of it."""
    instructions = list(iter_instructions(function.__code__))
    value = None
    for instruction in instructions:  # Resolve each `name` and `module.name` that is loaded.
        if instruction.opname == "LOAD_GLOBAL":
            value = function.__globals__.get(instruction.argval)
        elif instruction.opname in ATTRIBUTE_OPNAMES and issubclass(type(value), ModuleType):
            value = object.__getattribute__(value, "__dict__").get(instruction.argval)
        else:
            value = None
        if _is_engine_class(value):
            return True
    # An import inside the function binds a local variable, which has no value to inspect.
    imported_packages = {
        name.partition(".")[0] for name in collect_operands(instructions, "IMPORT_NAME")
    }
    return __package__ in imported_packages and ENGINE_CLASS_NAME in function.__code__.co_names


def _is_engine_class(value: Any) -> bool:
    return issubclass(type(value), type) and any(
        base.__name__ == ENGINE_CLASS_NAME and base.__module__.startswith(f"{__package__}.")
        for base in value.__mro__
    )


def iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the functions and classes nested in it.

    EXTENDED_ARG prefixes are omitted, so that callers can find neighbors at fixed offsets.
    """
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from iter_instructions(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            yield instruction


def collect_operands(instructions: list[dis.Instruction], *opnames: str) -> set[str]:
    return {instruction.argval for instruction in instructions if instruction.opname in opnames}


def _find_imports(instructions: list[dis.Instruction], package: str | None) -> Iterator[str]:
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            # The two preceding instructions load the `level` and `fromlist` of `__import__`.
            level, fromlist = instructions[index - 2].argval, instructions[index - 1].argval
            with suppress(ImportError):
                yield (module := resolve_name("." * level + instruction.argval, package))
                yield from (f"{module}.{member}" for member in fromlist or ())
