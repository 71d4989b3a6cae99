"""SMO embeds an index in the last bits of a score, which limits the block size."""

import math

from sklearn_gd._base.jit.simd import EMBEDDED_INDEX_LIMIT
from sklearn_gd._svm.solvers.registry import MAX_FULL_KERNEL_BYTES
from sklearn_gd._svm.solvers.smo import decomposition
from sklearn_gd._svm.training.plan import MAX_BATCHED_SMO_VARIABLES


def test_block_sizes_fit_the_embedded_index():
    assert math.isqrt(MAX_FULL_KERNEL_BYTES // 4) <= EMBEDDED_INDEX_LIMIT
    assert (
        decomposition.MAX_SINGLE_BLOCK_RATIO * decomposition.MAX_BLOCK_SIZE
        <= EMBEDDED_INDEX_LIMIT
    )
    assert MAX_BATCHED_SMO_VARIABLES <= EMBEDDED_INDEX_LIMIT
