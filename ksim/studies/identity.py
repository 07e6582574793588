"""What, beside its input and seed, decides a run: ksim's code and the plugins'.

A digest here may change for no good reason, which costs a rerun. It must never stay the same across a change.
"""

import dis
import functools
import hashlib
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from uuid import uuid4

import cloudpickle
from pydantic import BaseModel

_PACKAGE = Path(__file__).parents[1]
_NO_BEARING_ON_A_RUN = ("cli", "figures", "studies")
_INSTALLED = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    str(_PACKAGE),
)
# What Python and Pydantic derive from a class's body. Some of it holds addresses.
_DERIVED = (
    "_abc_",
    "__pydantic_",
    "__signature__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
)


def code_digest() -> str:
    """Digest the simulator's source as it is on disk, since an editable install changes under one version."""
    digest = hashlib.sha256(metadata.version("numpy").encode())
    for name, path in sorted((path.relative_to(_PACKAGE).parts, path) for path in _PACKAGE.rglob("*.py")):
        if name[0] not in _NO_BEARING_ON_A_RUN:
            digest.update(repr((name, path.read_text(encoding="utf-8"))).encode())
    return digest.hexdigest()


LOADED_CODE = code_digest()


class CodeDigest:
    """Digests classes with all of the user's code and data that they reach. A notebook's have no source."""

    def __init__(self, root: object) -> None:
        self.modules: dict[str, ModuleType] = {}
        """The user's own modules that were reached. Another machine does not have them."""
        self.texts: set[str] = set()
        """The strings that were reached. Some may name files."""
        self._seen: list[object] = []
        self.digest = hashlib.sha256(repr(self._describe(root)).encode()).hexdigest()

    def _describe(self, item: object) -> object:
        match item:
            case str() | PurePath():
                self.texts.add(str(item))
                return repr(item)
            case None | bytes() | int() | float():
                return repr(item)
            case tuple():
                return [self._describe(part) for part in item]
            case set() | frozenset():
                return sorted(repr(self._describe(part)) for part in item)
            case CodeType():
                return self._describe((item.co_code, item.co_consts, item.co_names, item.co_exceptiontable))
        for index, seen in enumerate(self._seen):
            if seen is item:
                return ("again", index)
        if isinstance(item, type | FunctionType | ModuleType):
            self._seen.append(item)
            return self._definition(item)
        return self._value(item)

    def _value(self, item: object) -> object:
        match item:
            case list():
                return self._describe(tuple(item))
            case dict():
                return self._describe((type(item), *item.items()))
            case staticmethod() | classmethod():
                return self._describe((type(item), item.__func__))
            case property():
                return self._describe((item.fget, item.fset))
            case functools.cached_property():
                return self._describe(item.func)
            case functools.partial():
                return self._describe((item.func, item.args, item.keywords))
        if callable(item) and hasattr(item, "__wrapped__"):
            return self._describe(item.__wrapped__)
        try:
            return self._describe(type(item)), hashlib.sha256(cloudpickle.dumps(item)).hexdigest()
        except (TypeError, pickle.PicklingError):
            return uuid4().hex  # Such as an open file. It may have changed.

    def _definition(self, item: type | FunctionType | ModuleType) -> object:
        module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
        if module is not None and _is_installed(module):
            package = sys.modules.get(module.__name__.partition(".")[0])
            name = (
                module.__name__,
                getattr(item, "__qualname__", ""),
                str(vars(package or module).get("__version__")),
            )
            # A library's decorator may hold the user's function.
            return name, self._describe(vars(item).get("__wrapped__"))
        if module is not None and module.__name__ != "__main__":
            self.modules[module.__name__] = module
        return self._describe(tuple(_parts_of(item)))


def _is_installed(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if module.__name__ == "__main__" or file is None:
        return module.__name__ != "__main__" and module.__spec__ is not None
    return is_installed_file(Path(file))


def is_installed_file(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _INSTALLED)


def _parts_of(item: type | FunctionType | ModuleType) -> Iterator[object]:
    yield item.__name__
    if isinstance(item, FunctionType):
        yield item.__code__, item.__defaults__, item.__kwdefaults__
        yield from (cell.cell_contents for cell in item.__closure__ or ())
        yield from (item.__globals__.get(name) for name in _globals_read(item.__code__))
    elif isinstance(item, ModuleType):
        yield from (entry for entry in vars(item).items() if not entry[0].startswith("__"))
    else:
        yield item.__bases__
        yield from (entry for entry in vars(item).items() if not entry[0].startswith(_DERIVED))
        if issubclass(item, BaseModel):
            # A model that is not built yet cannot be unpickled twice in one process.
            item.model_rebuild(raise_errors=False)
            yield from (
                (name, repr(field), field.default_factory) for name, field in item.model_fields.items()
            )


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
