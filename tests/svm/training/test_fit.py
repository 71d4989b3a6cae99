"""The execution of a plan: polishing float32 input, and failures of a warm start."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from svm_reference import assert_optimal, make_noisy_data

from sklearn_gd import DualSVC
from sklearn_gd._svm.kernels.cpu.tiles import KernelSource
from sklearn_gd._svm.solvers.status import SolverBreakdownError
from sklearn_gd._svm.training import fit


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_stored_entries", [False, True])
def test_polish_of_float32_input_meets_the_kkt_conditions(
    container, has_stored_entries, monkeypatch
):
    """The large class gives float32 stages, and the small ones float64 entries."""
    X, y = make_blobs([600, 550, 120, 100], 60, center_box=(-1, 1), random_state=0)
    X = container(X.astype(np.float32))
    converted_sources, take_in_float64 = [], KernelSource.take_in_float64

    def record_conversion(source, rows):
        converted_sources.append(source)
        return take_in_float64(source, rows)

    monkeypatch.setattr(KernelSource, "take_in_float64", record_conversion)
    model = DualSVC(cache_size=200 if has_stored_entries else 1e-6).fit(X, y)
    assert converted_sources
    for source in converted_sources:
        assert (source.stored_entries.size > 0) == has_stored_entries
    assert_optimal(model, X, y)
    assert model.kkt_violation_.max() < 1e-8  # Only a polish gets this far below tol.


def fail_next_solve(monkeypatch, error):
    """Make the next call of `solve_problems` raise `error`, and later ones succeed."""
    solve_problems = fit.solve_problems

    def raise_once(*args):
        monkeypatch.setattr(fit, "solve_problems", solve_problems)
        raise error

    monkeypatch.setattr(fit, "solve_problems", raise_once)


def test_warm_start_propagates_an_unrelated_value_error(monkeypatch):
    X, y = make_noisy_data()
    model = DualSVC(warm_start=True).fit(X, y)
    fail_next_solve(monkeypatch, ValueError("unrelated error"))
    with pytest.raises(ValueError, match="unrelated error"):
        model.set_params(C=2).fit(X, y)


def test_warm_start_falls_back_to_a_cold_start_after_a_breakdown(monkeypatch):
    X, y = make_noisy_data()
    model = DualSVC(warm_start=True).fit(X, y)
    fail_next_solve(monkeypatch, SolverBreakdownError("singular matrix"))
    assert_optimal(model.set_params(C=2).fit(X, y), X, y)


def test_cold_start_propagates_a_breakdown(monkeypatch):
    fail_next_solve(monkeypatch, SolverBreakdownError("singular matrix"))
    with pytest.raises(ValueError, match="singular matrix"):
        DualSVC().fit(*make_noisy_data())
