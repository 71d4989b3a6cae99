"""The estimators with device="cuda", against recomputed KKT conditions and the CPU."""

import importlib
import pickle
import sys

import numpy as np
import pytest
from forced_stages import compute_named_kernel, fit_with_stage, recompute_pair_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from svm_reference import assert_optimal, make_noisy_data

from sklearn_gd import DualNuSVR, DualOneClassSVM, DualSVC, DualSVCCV, DualSVR
from sklearn_gd._svm.problem.formulations import Classification

pytestmark = pytest.mark.usefixtures("cupy")


def fit_on_gpu_and_cpu(model, *data):
    return [
        clone(model).set_params(device=device).fit(*data) for device in ("cuda", "cpu")
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "poly", "coef0": 1, "C": 0.05},
        {"kernel": "linear", "C": 0.05},
        {"kernel": "linear", "solver": "newton"},
        {"solver": "gd", "C": 0.1},
        {"C": np.inf, "gamma": 2.0},
    ],
    ids=str,
)
def test_classifier_matches_cpu(options):
    X, y = make_noisy_data(16)
    gpu_model, cpu_model = fit_on_gpu_and_cpu(DualSVC(**options), X, y)
    assert_optimal(gpu_model, X, y)
    assert_allclose(
        gpu_model.decision_function(X), cpu_model.decision_function(X), atol=1e-7
    )


@pytest.mark.parametrize("options", [{}, {"kernel": "linear", "solver": "newton"}])
def test_sparse_input_matches_cpu(options):
    X, y = make_noisy_data(14)
    X = sparse.csr_array(np.hstack([X, np.zeros((14, 300))]))
    gpu_model, cpu_model = fit_on_gpu_and_cpu(DualSVC(gamma=0.3, **options), X, y)
    for rows in (X, X.toarray(), X[:1]):
        expected = cpu_model.decision_function(rows)
        assert_allclose(gpu_model.decision_function(rows), expected, atol=1e-7)


@pytest.mark.parametrize(
    "model", [DualSVR(C=0.1), DualOneClassSVM(), DualSVR(epsilon=9), DualNuSVR(C=0.1)]
)
def test_other_estimators_match_cpu(model):
    X, _ = make_noisy_data(12)
    gpu_model, cpu_model = fit_on_gpu_and_cpu(model, X, X[:, 0])
    assert_allclose(gpu_model.dual_objective_, cpu_model.dual_objective_)
    assert_allclose(gpu_model.predict(X), cpu_model.predict(X), atol=1e-7)


@pytest.mark.filterwarnings("ignore:The best")
def test_search_matches_cpu():
    X, y = make_noisy_data(12)
    gpu_model, cpu_model = fit_on_gpu_and_cpu(
        DualSVCCV(Cs=[0.5, 1], gammas=1, cv=2), X, y
    )
    scores = (
        search.cv_results_["mean_test_score"] for search in (gpu_model, cpu_model)
    )
    assert_array_equal(*scores)
    assert gpu_model.best_estimator_.device == "cuda"
    assert_array_equal(
        gpu_model.set_params(device="cpu").predict(X), cpu_model.predict(X)
    )
    assert list(gpu_model.best_estimator_._prepared) == ["cpu"]


def test_float32_decomposition_converges():
    X, y = make_noisy_data(75, n_classes=3, n_clusters_per_class=1, class_sep=2)
    problems = Classification(y, 3, np.ones(75))
    options = {"block_size": 8, "device": "cuda", "tol": 0.02, "polish": False}
    solution = fit_with_stage(
        "decomposition in float32", problems, X, "rbf", 1.0, **options
    )
    assert (
        recompute_pair_gaps(
            solution, compute_named_kernel(X, "rbf"), y, np.ones(75)
        ).max()
        <= 0.02
    )


def test_float32_screening_matches_cpu(monkeypatch):
    """A prediction large enough to be screened would be too slow in the simulator."""
    monkeypatch.setattr("sklearn_gd._svm.prediction.decision.MIN_SCREENING_COST_NS", 0)
    X, y = make_noisy_data(75, n_classes=3, n_clusters_per_class=1, class_sep=2)
    model = DualSVC().fit(X, y)
    predictions = model.predict(X[:30])
    assert_array_equal(model.set_params(device="cuda").predict(X[:30]), predictions)


def test_output_array_type_matches_input(cupy):
    X, y = make_noisy_data(12)
    model = DualSVC(device="cuda", C=0.1, probability=True)
    model.fit(cupy.asarray(X), cupy.asarray(y), sample_weight=cupy.ones(12))
    matrix = sys.modules["cupyx.scipy.sparse"].csr_matrix(sparse.csr_matrix(X))
    for method in (model.predict, model.decision_function, model.predict_log_proba):
        assert type(method(X)) is np.ndarray
        for rows in (cupy.asarray(X), matrix):
            assert isinstance(method(rows), cupy.ndarray)
            assert_allclose(method(rows).get(), method(X))
    assert model.score(cupy.asarray(X), cupy.asarray(y)) == model.score(X, y)
    string_label_model = DualSVC(device="cuda", C=0.1).fit(
        cupy.asarray(X), np.array(["a", "b"])[y]
    )
    assert_array_equal(
        string_label_model.predict(cupy.asarray(X)), string_label_model.predict(X)
    )


def test_saved_model_needs_no_gpu(monkeypatch):
    X, y = make_noisy_data(12)
    model = DualSVC(device="cuda", C=0.1).fit(X, y)
    expected, saved = model.decision_function(X), pickle.dumps(model)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "sklearn_gd._svm.cuda.device")
    loaded = pickle.loads(saved)
    with pytest.raises(ImportError, match=r"needs CuPy.*extra 'gpu'"):
        loaded.predict(X)
    with pytest.raises(ImportError, match="needs CuPy"):
        clone(loaded).fit(X, y)
    assert_allclose(loaded.set_params(device="cpu").decision_function(X), expected)


def test_missing_device_raises(cupy, monkeypatch):
    def raise_error():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", raise_error)
    with pytest.raises(RuntimeError, match=r"no usable GPU \(cudaErrorNoDevice"):
        DualSVC(device="cuda").fit(*make_noisy_data(12))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device must be one of 'cpu', 'cuda'"),
        ({"device": "cuda", "solver": "qp"}, "does not support solver='qp'"),
        ({"device": "cuda", "kernel": "precomputed"}, "does not support a precomputed"),
        ({"device": "cuda", "kernel": np.inner}, "or callable kernel"),
    ],
)
def test_unsupported_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        DualSVC(**options).fit(np.eye(4), [0, 1, 0, 1])


def test_tiles_fit_in_free_memory(limit_device_memory):
    X, y = make_noisy_data(400, 2, flip_y=0.5, n_clusters_per_class=1)
    model = DualSVC().fit(X, y)
    expected, free_bytes = model.decision_function(X[:50]), 100_000
    assert 8 * 50 * len(model.support_) > free_bytes
    limit_device_memory(free_bytes)
    model.set_params(device="cuda")
    assert_allclose(model.decision_function(X[:50]), expected, atol=1e-12)


def test_out_of_memory_raises(limit_device_memory):
    limit_device_memory(50_000)
    model = DualSVC(device="cuda", C=0.1)
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        model.fit(*make_noisy_data(1000, 50))
    X, y = make_noisy_data(10)
    assert_optimal(model.fit(X, y), X, y)


def test_cublas_out_of_memory_raises(cupy, monkeypatch):
    def raise_error(*args, **kwargs):
        raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")

    monkeypatch.setattr(importlib.import_module("cupy.cublas"), "gemm", raise_error)
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        DualSVC(device="cuda").fit(*make_noisy_data(10))


@pytest.mark.gpu
@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("C", [1, 300])
def test_large_problem_is_optimal(n_classes, C):
    X, y = make_noisy_data(15_000, 12, n_classes)
    model = DualSVC(C=C, device="cuda").fit(X, y)
    assert_optimal(model, X, y)
    predictions = model.predict(X)
    assert_array_equal(predictions, model.set_params(device="cpu").predict(X))
