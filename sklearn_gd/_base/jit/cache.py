"""Keep compiled code on disk. A cache that cannot be read or written only costs time.

It replaces Numba's own, which trusts damaged files, ignores a read-only directory,
misses an edit to a callee, and has an index that two processes can corrupt. Here each
signature has one file, which is written atomically. Its name is a hash of all
that the code depends on, so shipped code is found only where it can run.
"""

import contextlib
import hashlib
import importlib.resources
import os
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import locket

# The package's directory of code that was compiled when it was built.
SHIPPED_DIRECTORY = "_compiled"
# The processor that a wheel for other x86-64 machines is compiled for.
PORTABLE_X86 = "x86-64-v3"
# The features that a processor needs to run that code.
_PORTABLE_FEATURES = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sse4.2 xsave"
# After this many seconds, a process stops waiting for another to compile a function.
LOCK_TIMEOUT = 120

_PACKAGE: Any = importlib.resources.files(__name__.partition(".")[0])


def _read_modules(directory: Any, suffix: str) -> Iterator[bytes]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(suffix):
            yield entry.read_bytes()
        elif entry.name not in (SHIPPED_DIRECTORY, "__pycache__") and entry.is_dir():
            yield from _read_modules(entry, suffix)


def _compute_fingerprint() -> str | None:
    """Hash every module, as compiled code may use any one's constants.

    Without sources, the fingerprint that the build recorded is used. A frozen
    application may have no file at all.
    """
    with contextlib.suppress(OSError):
        sources = b"".join(_read_modules(_PACKAGE, ".py"))
        record = _PACKAGE / SHIPPED_DIRECTORY / "fingerprint"
        if not sources and record.is_file():
            return record.read_text()
        if content := sources or b"".join(_read_modules(_PACKAGE, ".pyc")):
            return _compute_checksum(content).decode()
    return None


def _compute_checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


# It is computed on import, as an upgrade may replace the files under a running process.
FINGERPRINT = _compute_fingerprint()


class CodeCache:
    """One function's cache, with the interface that Numba's dispatcher expects."""

    # Portable code can be slower, so `precompile` builds the processor's own beside it.
    accepts_portable = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        from .numba_internals import deserialize_code

        for path in self._list_readable_paths(signature):
            with contextlib.suppress(Exception):
                checksum, _, content = path.read_bytes().partition(b"\n")
                # Damaged machine code would crash.
                if checksum == _compute_checksum(content):
                    return deserialize_code(content, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        from .numba_internals import serialize_code

        for path in self._list_writable_paths(signature):
            with contextlib.suppress(Exception):
                content = serialize_code(result)
                _write_atomically(path, _compute_checksum(content) + b"\n" + content)
                return

    def contains(self, signature: Any) -> bool:
        for path in self._list_readable_paths(signature):
            with contextlib.suppress(OSError):
                if path.is_file():
                    return True
        return False

    @contextlib.contextmanager
    def lock(self, signature: Any) -> Iterator[None]:
        """Let one process at a time compile this signature. The others load it."""
        with contextlib.ExitStack() as stack:
            for path in self._list_writable_paths(signature):
                with contextlib.suppress(OSError, locket.LockError):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    lock_path = path.with_suffix(".lock")
                    stack.enter_context(
                        locket.lock_file(lock_path, timeout=LOCK_TIMEOUT)
                    )
                    break
            yield

    def _list_targets(self) -> list[Any]:
        """Describe the processor that Numba compiles for, and then a portable one."""
        from .numba_internals import config, get_processor

        native = get_processor()
        if config.CPU_NAME or not self.accepts_portable:
            return [native]
        features = native[1].split(",")
        if all(f"+{feature}" in features for feature in _PORTABLE_FEATURES.split()):
            return [native, (PORTABLE_X86, "")]
        return [native, ("generic", "")]

    def _list_readable_paths(self, signature: Any) -> list[Any]:
        """Return the files that may hold the code, with the first choice first."""
        targets = self._list_targets() if FINGERPRINT else []
        shipped = [
            _PACKAGE / SHIPPED_DIRECTORY / self._get_file_name(signature, t)
            for t in targets
        ]
        return [*shipped[:1], *self._list_writable_paths(signature), *shipped[1:]]

    def _list_writable_paths(self, signature: Any) -> list[Path]:
        name = self._get_file_name(signature, self._list_targets()[0])
        return (
            [directory / name for directory in _list_directories()]
            if FINGERPRINT
            else []
        )

    def _get_file_name(self, signature: Any, target: Any) -> str:
        import llvmlite
        import numba

        from .numba_internals import config

        python = sys.version_info[:2], sysconfig.get_config_var("EXT_SUFFIX")
        versions = FINGERPRINT, python, numba.__version__, llvmlite.__version__
        options = (
            config.BOUNDSCHECK,
            config.OPT,
            config.LOOP_VECTORIZE,
            config.SLP_VECTORIZE,
        )
        key = repr((self._name, signature, versions, options, target)).encode()
        digest = _compute_checksum(key)[:20].decode()
        return f"{self._name.rpartition('.')[2]}-{digest}.nbc"


def _list_directories() -> list[Path]:
    from .numba_internals import config, get_user_cache_directory

    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "sklearn_gd")]
    user_directory = get_user_cache_directory() / "sklearn_gd"
    is_in_zip_file = not isinstance(_PACKAGE, Path)
    return (
        [user_directory]
        if is_in_zip_file
        else [_PACKAGE / "__pycache__", user_directory]
    )


def _write_atomically(path: Path, content: bytes) -> None:
    """Unlike `tempfile`, this lets other users read the file, as an image needs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
