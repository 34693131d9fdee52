"""Load a user's function: a check in `groundboard.toml`, or an assistant in `variants.toml`."""

import importlib.util
import inspect
import os
import sys
import sysconfig
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from groundboard.model.errors import SettingsError
from groundboard.model.installation import format_install_command

_MAX_SOURCE_FILES = 2000
_EXCLUDED_DIRECTORIES = ("node_modules", "site-packages", "__pycache__")
_preloaded_modules: dict[Path, set[str]] = {}
"""By source directory, the names in `sys.modules` before a module was first loaded from it."""


@dataclass(frozen=True)
class FunctionReference:
    """A parsed "file.py:function" or "package.module:function"."""

    module: str
    """A dotted name, or a path relative to `directory`."""
    name: str
    directory: Path
    setting: str
    """Where the reference is configured. It prefixes each error message."""

    @classmethod
    def parse(cls, text: str, directory: Path, setting: str, *, example: str) -> Self:
        module, _, name = (part.strip() for part in text.rpartition(":"))
        if not module or not name.isidentifier():
            module_example = f"package.module:{example.partition(':')[2]}"
            raise SettingsError(f'{setting}: function must read "{example}" or "{module_example}".')
        return cls(module, name, directory, setting)

    def find_file(self) -> Path:
        """Return the module's file or, for a package, its top-level file. Nothing is imported."""
        module, directory = self.module, self.directory
        if module.endswith(".py"):
            candidates, module_description = [directory / module], f"file {directory / module}"
        else:
            package, module_description = module.partition(".")[0], module
            candidates = [directory / f"{package}.py", directory / package / "__init__.py"]
            with suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(package)
                candidates += [Path(spec.origin)] if spec and spec.origin else []
            candidates.append(directory / f"{module.replace('.', '/')}.py")
        if file := next(filter(Path.is_file, candidates), None):
            return file.resolve()
        raise SettingsError(
            f"{self.setting}: there is no {module_description}. Give its path from {directory}."
        )

    def load_function(
        self,
        *,
        reload_key: str | None = None,
        redact_error: Callable[[BaseException], str] | None = None,
        alternative: str = "",
    ) -> tuple[Callable[..., Any], Path]:
        """Execute the module, and return the function and the module's file.

        With `reload_key`, the module is executed once per key, and the user's modules that it imports are
        reloaded too. `redact_error` formats an exception without secrets, and keeps it out of the traceback.
        `alternative` is passed to `format_load_hint`.
        """
        directory = self.directory.resolve()
        # For a check's dotted name, the import system reports a missing module.
        source_file = self.find_file() if reload_key is not None or self.module.endswith(".py") else None
        try:
            if source_file and reload_key is not None:
                module, file = _reload_module(self.module, directory, source_file.parent, reload_key)
            else:
                module, file = _execute_module(self.module, directory)
        except (Exception, SystemExit) as error:
            summary = redact_error(error) if redact_error else f"{type(error).__name__}: {error}"
            raise SettingsError(
                f"{self.setting}: loading {self.module} raised {summary}. "
                + format_load_hint(error, alternative)
            ) from (None if redact_error else error)
        function = getattr(module, self.name, None)
        if not callable(function):
            raise SettingsError(f"{self.setting}: {file} has no function {self.name}. Check the spelling.")
        return function, file


def _execute_module(name: str, directory: Path) -> tuple[ModuleType, Path]:
    """Execute the current source, since an imported module or its bytecode may predate an edit."""
    # Load by path, or another project's module of the same name could be found first.
    if (directory / f"{name}.py").is_file():
        name += ".py"
    is_file = name.endswith(".py")
    import_path = str((directory / name).parent if is_file else directory)
    if import_path not in sys.path:
        sys.path.append(import_path)  # Last, so that a user's file shadows no library.
    importlib.invalidate_caches()
    if is_file:
        spec = importlib.util.spec_from_file_location(
            f"_groundboard_check_{Path(name).stem}", directory / name
        )
    else:
        spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    module, file = importlib.util.module_from_spec(spec), Path(spec.origin)
    code = compile(file.read_bytes(), file, "exec", dont_inherit=True)
    sys.modules[spec.name] = module
    exec(code, module.__dict__)
    return module, file


@lru_cache(maxsize=8)
def _reload_module(
    name: str, directory: Path, source_directory: Path, reload_key: str
) -> tuple[ModuleType, Path]:
    """Unload the user's modules first, so that a long-lived process runs their current source."""
    for loaded_directory, preloaded_names in _preloaded_modules.items():
        user_files = set(map(str, islice(_walk_source_files(loaded_directory), _MAX_SOURCE_FILES)))
        for module_name in sys.modules.keys() - preloaded_names:
            file = inspect.getattr_static(sys.modules.get(module_name), "__file__", None)
            if file in user_files and not module_name.startswith("groundboard"):
                del sys.modules[module_name]
    _preloaded_modules.setdefault(source_directory, set(sys.modules))
    return _execute_module(name, directory)


def list_source_files(file: Path) -> list[Path]:
    """Return `file`, then the Python files in and below its directory, any of which it may import."""
    return [file, *islice(_walk_source_files(file.parent), _MAX_SOURCE_FILES - 1)]


def _walk_source_files(root: Path) -> Iterator[Path]:
    for directory, subdirectories, names in os.walk(root):
        if "pyvenv.cfg" in names or Path(directory).name in _EXCLUDED_DIRECTORIES:
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from filter(
            Path.is_file, (Path(directory, name) for name in sorted(names) if name.endswith(".py"))
        )


def format_load_hint(error: BaseException, alternative: str = "") -> str:
    """Return the next step after `error` from loading a user's module.

    `alternative` is a further sentence for errors that another Python's packages or syntax can cause.
    """
    if not isinstance(error, ImportError | SyntaxError):
        return "Fix that error."
    runtime = f"Groundboard runs it on its own Python {sysconfig.get_python_version()}"
    if isinstance(error, SyntaxError):
        return f"{runtime}, so fix the syntax for that version. {alternative}".strip()
    return (
        f"{runtime}, which cannot use packages that were installed for another Python. "
        f"Add them with `{format_install_command('PACKAGE')}`. {alternative}"
    ).strip()


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature, with a `ForwardRef` for a name that is imported only under `TYPE_CHECKING`."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
