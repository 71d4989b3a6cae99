"""The private parts of Numba's compiler and cache. Its version is bounded for them."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import cgutils as cgutils  # For `simd`.
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc import appdirs

config: Any = numba.config

# Fused multiply-adds and reordered sums let loops vectorize. NaN and infinity
# keep their meaning, which full `fastmath` would take away.
_FAST_MATH = {"contract", "reassoc"}


@contextlib.contextmanager
def enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT, as vector operations exist only as machine code."""
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


def make_entry_point(
    function: Callable[..., Any], allocates: bool, cache: Any, guard: Callable[..., Any]
) -> Any:
    """Return a dispatcher that loads or compiles inside `guard(signature)`."""
    dispatcher = _make_dispatcher(function, allocates)
    compile_signature = dispatcher.compile

    def compile_guarded(signature: Any) -> Any:
        with guard(signature):
            return compile_signature(signature)

    dispatcher._cache, dispatcher.compile = cache, compile_guarded
    return dispatcher


def make_callee(function: Callable[..., Any], allocates: bool, is_inlined: bool) -> Any:
    """Leave a function's optimization and machine code to the one that calls it.

    Numba would optimize and assemble each function with all that it calls, and so the
    innermost ones once for every level above them. That nearly doubles the time.
    """
    options = {"pipeline_class": _DeferringCompiler, "no_cpython_wrapper": True}
    return _make_dispatcher(function, allocates, forceinline=is_inlined, **options)


def _make_dispatcher(
    function: Callable[..., Any], allocates: bool, **options: Any
) -> Any:
    # Without `_nrt`, threads do not contend for the arrays' reference counts.
    options |= {
        "_nrt": allocates,
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    return numba.njit(fastmath=_FAST_MATH, **options)(function)


def serialize_code(result: Any) -> bytes:
    if result.library.has_dynamic_globals:
        raise ValueError("The code holds addresses, valid only in this process.")
    return dumps(result._reduce())


def deserialize_code(content: bytes, context: Any) -> Any:
    # Machine code needs only the runtime. `context.refresh()` would load the whole
    # compiler too, which takes longer than all the rest of a first fit.
    rtsys.initialize(context)
    return CompileResult._rebuild(context, *pickle.loads(content))


def get_processor() -> tuple[str, str]:
    """Return the name and the features of the processor that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()[1:]


def get_user_cache_directory() -> Path:
    return Path(appdirs.user_cache_dir("numba", appauthor=False))


class _LinkOnly(JITCodeLibrary):
    """Intermediate code that is linked into others, and never run by itself."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Only code that handles Python's objects would need an environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _DeferringCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _LinkOnly(self.state.targetctx.codegen(), "callee")
