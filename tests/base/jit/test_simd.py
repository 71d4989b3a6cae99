"""The SIMD operations behind SMO's pair selection and symmetric kernel blocks."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_gd._base.jit import simd

# Numba must have the intrinsics registered before it starts to compile.
from sklearn_gd._base.jit.simd import _matrices, _operations  # noqa: F401

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@numba.njit
def compute_argmax(values):
    best = simd.full(values, -np.inf)
    for offset in range(0, len(values), simd.width(values)):
        best = simd.maximum(simd.embed_index(simd.load(values, offset), offset), best)
    return simd.extract_argmax(best)


@numba.njit
def compute_rsqrt(values, out):
    for offset in range(0, len(values), simd.width(values)):
        simd.store(out, offset, simd.approximate_rsqrt(simd.load(values, offset)))


@numba.njit
def transpose(square, out):
    for lane in range(len(square)):
        simd.store(out, lane * len(square), simd.load_strided(square, lane))


@pytest.mark.parametrize("max_value", [1e30, 1.0, 1e-30, -1e-30, -1.0, -1e30])
def test_argmax_finds_any_index_below_the_limit(dtype, max_value):
    rng = np.random.default_rng(0)
    smaller_values = max_value - abs(max_value) * rng.uniform(
        0.004, 2, simd.EMBEDDED_INDEX_LIMIT
    )
    smaller_values[::3] = -np.inf
    for index in [0, 15, 16, 31, 32, 4607, simd.EMBEDDED_INDEX_LIMIT - 1]:
        values = smaller_values.astype(dtype)
        values[index] = max_value
        assert compute_argmax(values) == index


def test_argmax_of_negative_infinities_is_zero(dtype):
    assert compute_argmax(np.full(96, -np.inf, dtype)) == 0


def test_approximate_rsqrt_is_within_four_percent(dtype):
    values, out = np.geomspace(1e-36, 1e36, 3200, dtype=dtype), np.empty(3200, dtype)
    compute_rsqrt(values, out)
    assert_allclose(out, values**-0.5, rtol=0.04)


def test_load_strided_reads_a_column(dtype):
    width = simd.pad_length(1, np.dtype(dtype).itemsize)
    square = np.arange(width**2, dtype=dtype).reshape(width, width)
    out = np.empty_like(square)
    transpose(square, out)
    assert_array_equal(out, square.T)
