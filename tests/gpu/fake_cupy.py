"""The part of CuPy that the package uses, built on NumPy, for Numba's CUDA simulator.

As in CuPy, its arrays neither mix with NumPy's nor convert to them implicitly, and its
memory is limited.
"""

import contextlib
import threading
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

_FUNCTIONS = ("ascontiguousarray", "empty", "ones", "square", "subtract", "zeros")
_METHODS = ("astype", "copy", "diagonal", "mean", "sum", "toarray")


class OutOfMemoryError(MemoryError):
    pass


class FakeMemoryPool:
    """Counts the bytes of live dense arrays."""

    def __init__(self):
        self.capacity, self.n_used_bytes, self.n_peak_bytes = 2**30, 0, 0

    def track_allocation(self, array):
        if self.n_used_bytes + array.nbytes > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {array.nbytes} bytes")
        self._add_bytes(array.nbytes)
        weakref.finalize(array, self._add_bytes, -array.nbytes)

    def _add_bytes(self, n_bytes):
        self.n_used_bytes += n_bytes
        self.n_peak_bytes = max(self.n_peak_bytes, self.n_used_bytes)

    def free_bytes(self):
        return 0

    def get_limit(self):
        return 0


pool = FakeMemoryPool()


def _unwrap(value):
    if isinstance(value, tuple):
        return tuple(map(_unwrap, value))
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        raise TypeError("An array in main memory was given to the GPU.")
    return value.host_array if isinstance(value, DeviceArray) else value


def _call(function, *args, **kwargs):
    result = function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()})
    if sparse.issparse(result):
        return DeviceMatrix(result)
    if not isinstance(result, np.ndarray):
        return result
    inputs = [*_unwrap(args), *_unwrap(tuple(kwargs.values()))]
    inputs.append(getattr(function, "__self__", None))
    if result.base is None and not any(result is other for other in inputs):
        pool.track_allocation(result)
    return DeviceArray(result)


class DeviceArray(NDArrayOperatorsMixin):
    __module__ = "cupy"
    device = contextlib.nullcontext()

    def __init__(self, host_array):
        self.host_array = host_array
        self.shape, self.dtype = host_array.shape, host_array.dtype
        self.itemsize = host_array.dtype.itemsize

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _call(getattr(ufunc, method), *args, **kwargs)

    def __getattr__(self, name):
        if name not in _METHODS:
            raise AttributeError(name)
        return lambda *args, **kwargs: _call(
            getattr(self.host_array, name), *args, **kwargs
        )

    def __getitem__(self, index):
        return _call(self.host_array.__getitem__, index)

    def __setitem__(self, index, value):
        self.host_array[_unwrap(index)] = _unwrap(value)

    def __len__(self):
        return len(self.host_array)

    @property
    def T(self):
        return type(self)(self.host_array.T)

    def get(self):
        return self.host_array.copy()


class DeviceMatrix(DeviceArray):
    __module__ = "cupyx.scipy.sparse"
    nnz = property(lambda self: self.host_array.nnz)
    data = property(lambda self: DeviceArray(self.host_array.data))

    def __matmul__(self, other):
        return _call(self.host_array.__matmul__, other)


def _asarray(array, dtype=None, order=None):
    return _call(lambda: np.array(array, dtype, order=order or "K"))


def _gemm(transa, transb, a, b, out):
    assert (transa, transb, a.dtype, b.dtype) == ("N", "T", out.dtype, out.dtype)
    return _call(np.matmul, a, b.T, out=out)


class FakeStream:
    """The simulator runs one kernel at a time, so a lock serializes the streams."""

    ptr, _lock = 0, threading.Lock()

    def __init__(self, non_blocking):
        pass

    def __enter__(self):
        self._lock.acquire()

    def __exit__(self, *exception):
        self._lock.release()

    def synchronize(self):
        pass


def build_modules():
    """Return what `sys.modules` needs for the package's imports."""
    names = ["cupy", "cupy.cublas", "cupyx", "cupyx.scipy", "cupyx.scipy.sparse"]
    modules_by_name = {name: ModuleType(name) for name in names}
    for name, module in modules_by_name.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules_by_name[parent], child, module)
    cupy = modules_by_name["cupy"]
    for name in _FUNCTIONS:
        function = getattr(np, name)
        setattr(cupy, name, lambda *a, _f=function, **k: _call(_f, *a, **k))
    cupy.ndarray, cupy.asarray, cupy.cublas.gemm = DeviceArray, _asarray, _gemm
    cupy.get_default_memory_pool = lambda: pool
    cupy.cuda = SimpleNamespace(
        Device=lambda index: contextlib.nullcontext(),
        Stream=FakeStream,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 1,
            memGetInfo=lambda: (pool.capacity - pool.n_used_bytes, pool.capacity),
        ),
    )
    modules_by_name["cupyx.scipy.sparse"].csr_matrix = lambda X: DeviceMatrix(X.copy())
    return modules_by_name
