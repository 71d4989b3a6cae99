"""DualSVCCV and DualSVRCV against GridSearchCV."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import get_scorer, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from svm_reference import make_noisy_data, recompute_certificate

from sklearn_gd import DualSVC, DualSVCCV, DualSVRCV
from sklearn_gd._svm.training.result import FitResult

pytestmark = pytest.mark.filterwarnings("ignore:The best .* is on the edge")
C_VALUES = [10, 0.1, 1]  # Unsorted, as a search has to sort them itself.
GAMMA_VALUES = [0.002, 0.2]


@parametrize_with_checks(
    [DualSVCCV(Cs=3, gammas=2, cv=2), DualSVRCV(Cs=3, gammas=2, epsilons=1, cv=2)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_dataframe_column_names_are_consistent():
    check_dataframe_column_names_consistency("DualSVCCV", DualSVCCV(Cs=1, gammas=1))


@pytest.mark.parametrize(
    ("shape", "container", "scoring", "options"),
    [
        ((300, 5, 2), np.asarray, None, {}),
        ((1200, 5, 2), np.asarray, "roc_auc", {}),
        ((300, 5, 4), sparse.csr_matrix, "f1_macro", {"class_weight": {1: 2.5}}),
        ((500, 200, 3), np.asarray, None, {}),
        ((500, 200, 3), np.asarray, None, {"cache_size": 1}),
        ((300, 5, 3), np.asarray, None, {"kernel": "linear"}),
    ],
)
def test_results_equal_grid_search(shape, container, scoring, options):
    X, y = make_noisy_data(*shape)
    X, groups = container(X), np.arange(len(y)) % 7
    gammas = np.array([0.1, 1]) / shape[1]
    search_options = {"cv": GroupKFold(3), "scoring": scoring}
    search = DualSVCCV(
        Cs=C_VALUES, gammas=gammas, tol=1e-6, **search_options, **options
    )
    grid = {"C": C_VALUES} if "kernel" in options else {"C": C_VALUES, "gamma": gammas}
    reference = GridSearchCV(SVC(tol=1e-6, **options), grid, **search_options)
    for estimator in (search, reference):
        estimator.fit(X, y, groups=groups)
    assert_same_search(search, reference)
    assert_array_equal(search.predict(X), reference.predict(X))


def assert_same_search(search, reference, atol=1e-4):
    assert list(search.cv_results_) == list(reference.cv_results_)
    assert search.cv_results_["params"] == reference.cv_results_["params"]
    for name, expected in reference.cv_results_.items():
        if not name.endswith(("_time", "params")):
            assert_allclose(search.cv_results_[name], expected, atol=atol, err_msg=name)
    for name in ("best_params_", "best_index_", "best_score_"):
        assert getattr(search, name, None) == pytest.approx(
            getattr(reference, name, None), abs=atol
        )
    for name in ("best_estimator_", "predict", "decision_function", "predict_proba"):
        assert hasattr(search, name) == hasattr(reference, name)


def make_sine_data(n_rows=200, n_features=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    ("shape", "container", "scoring", "kernel"),
    [
        ((200, 4), np.asarray, None, "rbf"),
        ((700, 4), np.asarray, "neg_mean_absolute_error", "rbf"),
        ((150, 200), np.asarray, None, "rbf"),
        ((200, 4), sparse.csr_matrix, None, "linear"),
        ((200, 4), np.asarray, lambda model, X, y: model.score(X, y), "poly"),
    ],
)
def test_regression_equals_grid_search(shape, container, scoring, kernel):
    X, y = make_sine_data(*shape)
    gammas, epsilons = np.array([0.1, 1]) / shape[1], [0.3, 0.0]
    search_options = {"cv": 3, "scoring": scoring, "return_train_score": True}
    search = DualSVRCV(Cs=C_VALUES, gammas=gammas, epsilons=epsilons, **search_options)
    search.set_params(kernel=kernel, tol=1e-6).fit(container(X), y)
    grid = {"C": C_VALUES, "epsilon": epsilons}
    grid |= {} if kernel == "linear" else {"gamma": gammas}
    reference = GridSearchCV(SVR(kernel=kernel, tol=1e-6), grid, **search_options).fit(
        X, y
    )
    assert_same_search(search, reference)
    assert_allclose(search.predict(X), reference.predict(X), atol=1e-3)
    assert (search.C_, search.epsilon_) == tuple(reference.best_params_.values())[:2]


def test_default_regression_grids_scale_with_y():
    X, y = make_sine_data(100)
    unscaled = DualSVRCV(gammas=2, cv=2).fit(X, y)
    assert unscaled.best_score_ > 0.5
    for scale in (1e-6, 1e5):
        scaled = DualSVRCV(gammas=2, cv=2).fit(X, scale * (y + 50))
        assert_allclose(scaled.Cs_, scale * unscaled.Cs_)
        assert_allclose(scaled.epsilons_, scale * unscaled.epsilons_)
        assert scaled.best_index_ == unscaled.best_index_
        assert scaled.best_score_ == pytest.approx(unscaled.best_score_, abs=1e-3)
    assert_allclose(DualSVRCV(gammas=1).fit(X, np.full(100, 0.1)).predict(X), 0.1)


def compute_two_metrics(model, X, y):
    return {"size": -len(model.support_), "accuracy": model.score(X, y)}


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [
        (["accuracy", "roc_auc"], "roc_auc"),
        (("f1", "recall"), False),
        ({"a": "f1", "b": lambda model, X, y: model.score(X, y)}, "b"),
        (["accuracy", "f1"], lambda results: results["mean_test_f1"].argmin()),
        (compute_two_metrics, "accuracy"),
        ("balanced_accuracy", False),
        (None, lambda results: 2),
    ],
)
def test_metrics_and_refit_match_grid_search(scoring, refit):
    X, y = make_noisy_data(150, flip_y=0.2)
    search_options = {
        "cv": 3,
        "scoring": scoring,
        "refit": refit,
        "return_train_score": True,
    }
    # The second fit must remove the attributes of the first.
    search = DualSVCCV(Cs=C_VALUES, gammas=GAMMA_VALUES, tol=1e-6).fit(X, y)
    search.set_params(**search_options).fit(X, y)
    reference = GridSearchCV(
        SVC(tol=1e-6), {"C": C_VALUES, "gamma": GAMMA_VALUES}, **search_options
    )
    assert_same_search(search, reference.fit(X, y), atol=1e-3)
    if isinstance(refit, str):
        assert search.score(X, y) == pytest.approx(reference.score(X, y))
    elif not refit:
        with pytest.raises(ValueError, match="refit=False"):
            search.as_sklearn()


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "f1_macro"])
def test_named_metric_matches_scorer_object(scoring):
    X, y = make_noisy_data(n_classes=3)
    search = DualSVCCV(
        Cs=C_VALUES, gammas=GAMMA_VALUES, probability=True, random_state=0, cv=2
    )
    from_name, from_scorer = (
        search.set_params(scoring=metric).fit(X, y).cv_results_["mean_test_score"]
        for metric in (scoring, get_scorer(scoring))
    )
    assert_allclose(from_name, from_scorer, rtol=1e-9)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("scoring", ["balanced_accuracy", "top_k_accuracy"])
def test_fitted_model_record_matches_estimator_on_tied_votes(scoring, break_ties):
    X, y = make_noisy_data(300, n_classes=4, flip_y=1.0)
    search = DualSVCCV(Cs=C_VALUES, gammas=GAMMA_VALUES, break_ties=break_ties, cv=2)
    from_record, from_estimator = (
        search.set_params(scoring=metric).fit(X, y).cv_results_["mean_test_score"]
        for metric in (scoring, get_scorer(scoring))
    )
    assert_allclose(from_record, from_estimator, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scoring": "neg_log_loss"}, AttributeError, "predict_proba"),
        (
            {"scoring": "f1", "break_ties": True, "decision_function_shape": "ovo"},
            ValueError,
            "break_ties must be False",
        ),
    ],
)
def test_fitted_model_record_raises_as_estimator_does(options, error, message):
    search = DualSVCCV(Cs=1, gammas=1, error_score="raise", **options)
    with pytest.raises(error, match=message):
        search.fit(*make_noisy_data())


@pytest.mark.filterwarnings("error:X .* feature names")
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_scorer_receives_original_dataframe_type(container):
    X, y = make_noisy_data(100)
    frame = container({"id": np.arange(100), "a": X[:, 0], "b": X[:, 1]})

    def compute_score(model, rows, labels):
        assert type(rows) is type(frame)
        assert len(model.predict(rows)) == 50
        assert_array_equal(labels.index, 7 + np.asarray(rows["id"]))
        return np.sum(np.asarray(rows["id"]))

    search = DualSVCCV(Cs=1, gammas=1, cv=KFold(2), scoring=compute_score)
    results = search.fit(frame, pd.Series(y, 7 + np.arange(100))).cv_results_
    assert results["split1_test_score"] == sum(range(50, 100))


@pytest.mark.parametrize("search_class", [DualSVCCV, DualSVRCV])
def test_linear_search_has_coef_and_no_gamma_axis(search_class):
    X, y = make_noisy_data(2600)
    search = search_class(kernel="linear", Cs=[0.1, 1], cv=2).fit(X, y)
    assert "gamma" not in search.best_params_
    assert search.best_estimator_.solver_ != "smo"
    values = getattr(search, "decision_function", search.predict)(X)
    assert_allclose(X @ search.coef_[0] + search.intercept_, values, atol=1e-12)
    assert not hasattr(search_class(Cs=1, gammas=1).fit(X[:50], y[:50]), "coef_")


def test_path_that_ends_early_matches_separate_fits():
    X, y = make_noisy_data(100)
    Cs, search_options = [1, 1e2, 1e4, 1e6], {"return_train_score": True}
    search = DualSVCCV(Cs=Cs, gammas=[2.0], tol=1e-6, **search_options).fit(X, y)
    reference = GridSearchCV(SVC(tol=1e-6), {"C": Cs, "gamma": [2.0]}, **search_options)
    assert_same_search(search, reference.fit(X, y))
    assert search.cv_results_["mean_fit_time"][-1] == 0


@pytest.mark.parametrize("search_class", [DualSVCCV, DualSVRCV])
@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model.score(X, y)])
def test_callable_and_precomputed_kernels_match_built_in(search_class, scoring):
    X, y = make_noisy_data(120)
    search = search_class(Cs=C_VALUES, gammas=[0.2], cv=3, scoring=scoring, tol=1e-6)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    for kernel, data in [(rbf_kernel, X), ("precomputed", rbf_kernel(X))]:
        results = search.set_params(kernel=kernel).fit(data, y).cv_results_
        assert_allclose(results["mean_test_score"], expected, atol=1e-5)


def test_scores_are_independent_of_n_jobs():
    X, y = make_sine_data(700)
    serial, parallel = (
        DualSVRCV(Cs=C_VALUES, gammas=3, epsilons=2, cv=2, n_jobs=n_jobs)
        .fit(X, y)
        .cv_results_
        for n_jobs in (1, 3)
    )
    assert_array_equal(serial["mean_test_score"], parallel["mean_test_score"])


def test_scores_are_independent_of_fits_per_pass(monkeypatch):
    X, y = make_noisy_data(n_classes=4)
    search = DualSVCCV(Cs=5, gammas=2)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    for max_decisions in (100, 500):  # Less than one fit needs, and enough for two.
        monkeypatch.setattr(
            "sklearn_gd._svm.model_selection.scoring.MAX_SCORED_DECISIONS",
            max_decisions,
        )
        assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], expected)


def test_balanced_class_weights_are_computed_per_fold():
    X, y = make_noisy_data(300, n_classes=3, weights=[0.6, 0.3])
    search = DualSVCCV(
        Cs=C_VALUES, gammas=GAMMA_VALUES, class_weight="balanced", tol=1e-6
    )
    model = DualSVC(class_weight="balanced")
    reference = GridSearchCV(model, {"C": C_VALUES, "gamma": GAMMA_VALUES})
    assert_allclose(
        *(
            estimator.fit(X, y).cv_results_["mean_test_score"]
            for estimator in (search, reference)
        )
    )


def test_sample_weight_applies_to_fits_and_scores():
    X, y = make_noisy_data(300)
    weights = np.random.default_rng(0).integers(0, 9, 300)
    train, test = np.arange(200), np.arange(200, 300)
    model = DualSVC(C=1, gamma=0.2).fit(X[train], y[train], weights[train])
    for scoring in (None, "accuracy"):
        search = DualSVCCV(Cs=[1], gammas=[0.2], cv=[(train, test)], scoring=scoring)
        expected = model.score(X[test], y[test], weights[test])
        assert search.fit(X, y, weights).best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("probability", [False, True])
def test_validation_labels_do_not_leak_into_their_fold(probability):
    X, y = make_noisy_data(300, n_classes=3)

    def compute_score(model, X, y):
        return np.sum(
            (model.predict_proba if probability else model.decision_function)(X) ** 2
        )

    search = DualSVCCV(
        cv=KFold(3), scoring=compute_score, Cs=3, gammas=2, random_state=0
    )
    search.set_params(class_weight="balanced", probability=probability)
    before = search.fit(X, y).cv_results_
    y[:10] = (y[:10] + 1) % 3
    after = search.fit(X, y).cv_results_
    assert_array_equal(before["split0_test_score"], after["split0_test_score"])
    assert (before["split1_test_score"] != after["split1_test_score"]).all()


def test_default_grid_is_centered_on_scale_and_improves_on_default_model():
    X, y = make_noisy_data(600, flip_y=0.0)
    search = DualSVCCV().fit(1e3 * X, y)
    assert_allclose(search.gammas_[3], 1 / (5 * (1e3 * X).var()))
    default = DualSVCCV(Cs=[1], gammas=1).fit(1e3 * X, y)
    assert search.best_score_ > default.best_score_


def test_sample_weight_with_unweighted_scorer_and_zero_weight_fold():
    X, y = make_noisy_data()
    search = DualSVCCV(Cs=1, gammas=1, cv=KFold(2), scoring=lambda model, X, y: len(y))
    assert search.fit(X, y, np.arange(200)).best_score_ == 100
    with pytest.raises(ValueError, match="positive weight"):
        search.fit(X, y, np.arange(200) >= 100)


def test_best_value_on_grid_edge_warns():
    with pytest.warns(UserWarning, match="best C, 1, is on the edge"):
        DualSVCCV(Cs=[1e-3, 1e-2, 1], gammas=[0.2]).fit(*make_noisy_data())


@pytest.mark.parametrize(
    "options",
    [
        {"Cs": 0},
        {"Cs": []},
        {"gammas": [-1]},
        {"refit": 2},
        {"refit": "recall", "scoring": ["f1"]},
        {"return_train_score": 1},
    ],
)
def test_invalid_parameters_raise(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}.* must"):
        DualSVCCV(**options).fit(*make_noisy_data())


def test_search_runs_on_dask_cluster():
    X, y = make_noisy_data()
    search = DualSVCCV(Cs=C_VALUES, gammas=GAMMA_VALUES, n_jobs=2)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            search.fit(X, y)
        n_tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(n_tasks.values()) > 0
    assert_array_equal(search.cv_results_["mean_test_score"], expected)


def test_every_fit_of_long_path_meets_kkt_conditions():
    """Float32's errors are carried from one C to the next, and grow with it."""
    X, y = make_noisy_data(2000, flip_y=0.1)
    weights = np.arange(2000) < 1600

    def recompute_gap(model, *_):
        return recompute_certificate(model, X, y, weights)[0][0]

    split = [(np.arange(1600), np.arange(1600, 2000))]
    search = DualSVCCV(Cs=4.0 ** np.arange(-2, 8), gammas=[1e-3, 0.1], cv=split)
    gaps = (
        search.set_params(scoring=recompute_gap)
        .fit(X, y)
        .cv_results_["mean_test_score"]
    )
    assert gaps.max() <= 1.1 * search.tol


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_unweighted_metric_receives_original_zero_weight_rows(is_wrapped):
    def compute_accuracy(y, predicted):
        return np.mean(y == predicted)

    def score_without_weights(model, X, y):
        return compute_accuracy(y, model.predict(X))

    (X, y), weights = make_noisy_data(), np.arange(200) % 2
    folds = list(KFold(2).split(X))
    scoring = make_scorer(compute_accuracy) if is_wrapped else score_without_weights
    search = DualSVCCV(Cs=[1], gammas=[0.2], cv=folds, scoring=scoring).fit(
        X, y, weights
    )
    expected = [
        score_without_weights(
            SVC(gamma=0.2).fit(X[train], y[train], weights[train]), X[test], y[test]
        )
        for train, test in folds
    ]
    assert search.best_score_ == np.mean(expected)


def test_error_names_fold_with_one_class():
    with pytest.raises(ValueError, match="Fold 0 has fewer than two classes"):
        DualSVCCV(cv=KFold(2)).fit(make_noisy_data(20)[0], np.arange(20) // 10)


@pytest.mark.parametrize(
    "scoring", [None, "f1", "roc_auc", lambda model, X, y: model.n_support_.sum()]
)
def test_score_uses_scoring_metric(scoring):
    X, y = make_noisy_data(weights=[0.8], flip_y=0.2)
    search = DualSVCCV(Cs=[1.0], gammas=[0.2], scoring=scoring).fit(X, y)
    grid = GridSearchCV(DualSVC(gamma=0.2), {"C": [1.0]}, scoring=scoring).fit(X, y)
    assert search.score(X, y) == grid.score(X, y)
    if not callable(scoring):
        counts = np.arange(len(y)) % 3
        repeated = grid.score(X.repeat(counts, axis=0), y.repeat(counts))
        assert search.score(X, y, counts) == pytest.approx(repeated)


def test_steps_are_independent_of_cache_size_when_column_store_is_full(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(900, 100)), np.arange(900) % 3
    steps, record_batch = [], FitResult.record_batch

    def record_steps(self, formulation, indices, problems, result):
        steps[-1] += result.n_steps.tolist()
        record_batch(self, formulation, indices, problems, result)

    monkeypatch.setattr(FitResult, "record_batch", record_steps)
    monkeypatch.setattr("sklearn_gd._svm.solvers.smo.workspace.MAX_STORE_BYTES", 2**18)
    for cache_size in (0.01, 1000):
        steps.append([])
        options = {"cv": 2, "cache_size": cache_size, "n_jobs": 1, "refit": False}
        DualSVCCV(Cs=[1.0], gammas=[0.01], **options).fit(X, y)
    assert steps[0] == steps[1] != []


@pytest.mark.filterwarnings("ignore:Only one class|The best")
def test_error_names_fold_that_cannot_be_scored():
    X, y = make_noisy_data(60)
    rows, class_zero_rows = np.arange(60), np.flatnonzero(y == 0)[:8]
    splits = [
        (rows[20:], rows[:20]),
        (np.delete(rows, class_zero_rows), class_zero_rows),
    ]
    search = DualSVCCV(Cs=2, gammas=2, cv=splits, scoring="roc_auc")
    with pytest.raises(ValueError, match="NaN, because of fold 1"):
        search.fit(X, y)


def score_unless_large_c(model, X, y):
    if model.C > 5 and len(y) == 21:
        raise ZeroDivisionError("no score")
    return model.score(X, y)


@pytest.mark.filterwarnings("ignore:The best|One or more")
@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.parametrize("error_score", [np.nan, -1, "raise"])
def test_error_score_matches_grid_search(error_score, backend):
    X, y = make_noisy_data(61)
    options = {"cv": 3, "scoring": score_unless_large_c, "error_score": error_score}
    search = DualSVCCV(Cs=[1, 10], gammas=[0.2], n_jobs=2, **options)
    with joblib.parallel_config(backend):
        if error_score == "raise":
            with pytest.raises(ZeroDivisionError, match="scoring failed in fold 0"):
                search.fit(X, y)
            return
        with pytest.warns(UserWarning, match="fold 0 raised ZeroDivisionError"):
            search.fit(X, y)
    expected = GridSearchCV(SVC(gamma=0.2), {"C": [1, 10]}, **options)
    with pytest.warns(UserWarning, match="Scoring failed"):
        expected.fit(X, y)
    assert_allclose(
        *(estimator.cv_results_["mean_test_score"] for estimator in (search, expected))
    )
