"""Let the estimators' methods accept and return CuPy arrays."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

EstimatorMethod = TypeVar("EstimatorMethod", bound=Callable[..., Any])


def accept_gpu_arrays(method: EstimatorMethod) -> EstimatorMethod:
    """Let a method accept CuPy arrays, and return one if X is a CuPy array.

    They are copied to host memory, so that they are validated as any other input is.
    """

    @functools.wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        host_kwargs = {name: _copy_to_host(value) for name, value in kwargs.items()}
        result = method(
            self, _copy_to_host(X), *map(_copy_to_host, args), **host_kwargs
        )
        # CuPy holds only numbers, so labels of other types stay in host memory.
        if (
            _is_cupy_array(X)
            and type(result) is np.ndarray
            and result.dtype.kind in "biuf"
        ):
            with (X.data if hasattr(X, "nnz") else X).device:
                return importlib.import_module("cupy").asarray(result)
        return result

    return cast(EstimatorMethod, wrapper)


def _is_cupy_array(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("cupy", "cupyx")


def _copy_to_host(value: Any) -> Any:
    return value.get() if _is_cupy_array(value) else value
