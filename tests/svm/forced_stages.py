"""Fit with a single stage that the test selects, and recompute its KKT gaps."""

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.solvers.interface import SolverContext, SolverOptions
from sklearn_gd._svm.solvers.registry import Stage
from sklearn_gd._svm.training.fit import fit_formulation
from sklearn_gd._svm.training.kernel_factory import build_kernels
from sklearn_gd._svm.training.plan import build_plan
from sklearn_gd._svm.training.precomputation import Precomputation

# Each is a single stage, so that no other method can finish its work.
STAGES = {
    "batched_smo": Stage("batched_smo"),
    "batched_smo in float32": Stage("batched_smo", in_float32=True),
    "decomposition": Stage("decomposition"),
    "decomposition in float32": Stage("decomposition", in_float32=True),
    "qp": Stage("qp"),
    "gd": Stage("gd"),
    "cd": Stage("cd"),
    "newton": Stage("newton"),
}
KERNEL_PARAMETERS = {"gamma": 0.2, "coef0": 1.0, "degree": 2}


def fit_with_stage(
    stage,
    formulation,
    X,
    kernel_name,
    C,
    block_size=None,
    device="cpu",
    shrinking=True,
    **options,
):
    """With a small `block_size`, decomposition takes several rounds on a few rows."""
    options = SolverOptions(**{"tol": 1e-3} | options)
    with WorkerPool(2) as workers:
        parameters = {"kernel": kernel_name, **KERNEL_PARAMETERS}
        may_shift = formulation.is_shift_invariant
        kernels = build_kernels(parameters, X, workers, device, may_shift)
        if block_size:
            kernels.float64.block_size = block_size
            if kernels.linear:
                kernels.linear.backend.block_size = block_size
        context = SolverContext(workers, cache_bytes=512e6, shrinking=shrinking)
        plan = build_plan(formulation, C, kernels, options, context.cache_bytes)
        batches = [
            batch._replace(
                solver_plan=batch.solver_plan._replace(stages=(STAGES[stage],))
            )
            for batch in plan.batches
        ]
        plan = plan._replace(precomputation=Precomputation(True), batches=batches)
        if block_size:
            kernels.float64.float32.block_size = block_size
        return fit_formulation(formulation, C, kernels, options, context, plan=plan)


def compute_named_kernel(X, kernel_name):
    return pairwise_kernels(
        X, metric=kernel_name, filter_params=True, **KERNEL_PARAMETERS
    )


def recompute_pair_gaps(result, K, labels, bounds):
    """Recompute each pair's KKT gap from the multipliers."""
    gaps = []
    for first, second in zip(*np.triu_indices(labels.max() + 1, 1), strict=True):
        sign = np.select([labels == first, labels == second], [1, -1]) * (bounds > 0)
        coef = (
            abs(sign)
            * result.coef[np.where(sign > 0, second - 1, first), np.arange(len(K))]
        )
        assert ((sign * coef >= 0) & (sign * coef <= bounds)).all()
        assert abs(coef.sum()) <= 1e-9 * abs(coef).sum()
        gradient, is_below_bound = sign - K @ coef, abs(coef) < bounds
        in_up = (sign > 0) & is_below_bound | (coef < 0)
        in_low = (sign < 0) & is_below_bound | (coef > 0)
        gaps.append(gradient[in_up].max() - gradient[in_low].min())
    return np.array(gaps)
