"""GDRegressorCV, against scikit-learn's searches."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import ElasticNetCV, LassoCV
from sklearn.metrics import make_scorer, mean_absolute_error, mean_pinball_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_gd import GDRegressor, GDRegressorCV

X, y = load_diabetes(return_X_y=True, scaled=False)
WEIGHTS = np.arange(len(y)) % 4
ALPHAS = [30.0, 1.0, 0.01]
TIGHT_TOLERANCE = {"tol": 1e-13, "max_iter": 10**6}


def make_wide_data(n_rows=60, n_features=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, :5].sum(axis=1) + rng.normal(size=n_rows)


def get_fold_scores(search):
    results = search.cv_results_
    return np.transpose([results[key] for key in results if key.startswith("split")])


def assert_matches_grid_search(X, y, options, reference_scoring, cv=3, **fit_params):
    search = GDRegressorCV(ALPHAS, cv=cv, **options).fit(X, y, **fit_params)
    model = GDRegressor(**{k: v for k, v in options.items() if k != "scoring"})
    reference = GridSearchCV(model, {"alpha": ALPHAS}, cv=cv, scoring=reference_scoring)
    reference.fit(X, y, **fit_params)
    assert_allclose(get_fold_scores(search), get_fold_scores(reference), rtol=1e-5)
    assert search.alpha_ == reference.best_params_["alpha"]
    assert_allclose(search.predict(X), reference.predict(X), rtol=1e-5)
    assert search.cv_results_.keys() == reference.cv_results_.keys() | {
        "param_l1_ratio"
    }
    return search, reference


@parametrize_with_checks(
    [GDRegressorCV(5, cv=3), GDRegressorCV(5, l1_ratio=[0.5, 1], cv=3)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_default_grid_and_alpha_match_lasso_cv():
    search, reference = (
        m.fit(scale(X), y)
        for m in (GDRegressorCV(l1_ratio=1), LassoCV(**TIGHT_TOLERANCE))
    )
    assert_allclose(search.alphas_, reference.alphas_)
    assert_allclose(-get_fold_scores(search), reference.mse_path_, rtol=1e-8)
    assert search.alpha_ == pytest.approx(reference.alpha_)
    assert_allclose(search.coef_, reference.coef_, atol=1e-7)


@pytest.mark.parametrize("container", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize(
    "data", [(scale(X), y / 50), make_wide_data()], ids=["tall", "wide"]
)
def test_selection_matches_elastic_net_cv(data, container):
    (X, y), cv = data, KFold(4, shuffle=True, random_state=0)
    options = {"alphas": np.geomspace(1, 0.03, 8), "l1_ratio": [0.3, 1], "cv": cv}
    weights = 1 + WEIGHTS[: len(y)]
    search = GDRegressorCV(**options).fit(container(X), y, weights)
    reference = ElasticNetCV(**options, **TIGHT_TOLERANCE).fit(X, y, weights)
    assert_allclose(
        -get_fold_scores(search), reference.mse_path_.reshape(-1, 4), rtol=1e-7
    )
    assert (search.alpha_, search.l1_ratio_) == (reference.alpha_, reference.l1_ratio_)
    assert_allclose(search.coef_, reference.coef_, atol=1e-7)
    assert search.alphas_.shape == (2, 8)


@pytest.mark.parametrize(
    "cv",
    [
        ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0),
        TimeSeriesSplit(3),
        RepeatedKFold(n_splits=3, n_repeats=5, random_state=0),
        [(np.arange(600) % 400, np.arange(380, 442))],
    ],
    ids=["shuffled", "time", "repeated", "duplicates"],
)
def test_custom_splitter_matches_grid_search(cv):
    assert_matches_grid_search(X, y, {"l1_ratio": 1}, "neg_mean_squared_error", cv)


def test_leave_one_out_and_groups_match_grid_search():
    assert_matches_grid_search(
        X[:25], y[:25], {}, "neg_mean_squared_error", LeaveOneOut()
    )
    assert_matches_grid_search(
        X, y, {}, "neg_mean_squared_error", GroupKFold(3), groups=y // 20
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("data", [(X, y), make_wide_data()], ids=["tall", "wide"])
def test_multi_output_ridge_matches_grid_search(data, fit_intercept):
    X, y = data
    Y, options = np.column_stack([y, y**2 / 100]), {"fit_intercept": fit_intercept}
    assert_matches_grid_search(X, Y, options, "neg_mean_squared_error")


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error"])
@pytest.mark.parametrize("data", [(X, y), make_wide_data()], ids=["tall", "wide"])
def test_integer_weights_equal_repeated_rows(data, scoring):
    (X, y), search = data, GDRegressorCV(4, cv=GroupKFold(3), scoring=scoring)
    weights, groups = WEIGHTS[: len(y)], np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), weights)
    weighted = search.fit(X, y, weights, groups).cv_results_["mean_test_score"]
    repeated = search.fit(X[rows], y[rows], groups=groups[rows]).cv_results_
    assert_allclose(weighted, repeated["mean_test_score"], rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "scoring"),
    [
        ({"loss": "huber"}, "neg_mean_absolute_error"),
        (
            {"loss": "quantile", "quantile": 0.8, "l1_ratio": 0.9},
            make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False),
        ),
        ({"positive": True, "penalty_factor": np.arange(10)}, "neg_mean_squared_error"),
        ({"scoring": "r2"}, "r2"),
        ({"scoring": lambda m, X, y: -abs(m.alpha - 2) - m.coef_[0]}, None),
    ],
)
def test_losses_and_scorers_match_grid_search(options, scoring):
    assert_matches_grid_search(X, y, options, scoring or options["scoring"])


def test_callable_scorer_receives_frame_rows_and_no_unsupported_weights():
    def scorer(model, X, y):
        assert X.index.equals(y.index)
        return -abs(model.predict(X) - y)[X["sex"] == 1].mean()

    frame, target = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    frame.index = target.index = frame.index[::-1]
    search = GDRegressorCV(ALPHAS, cv=2, scoring=scorer).fit(frame, target, 1 + WEIGHTS)
    model = GDRegressor(ALPHAS[0]).fit(frame[221:], target[221:], 1 + WEIGHTS[221:])
    expected = scorer(model, frame[:221], target[:221])
    assert get_fold_scores(search)[0, 0] == pytest.approx(expected)
    assert search.score(frame, target, WEIGHTS) == scorer(search, frame, target)


def test_score_uses_scoring_parameter():
    model = GDRegressorCV(3, scoring="neg_mean_absolute_error").fit(X, y)
    expected = -mean_absolute_error(y, model.predict(X), sample_weight=WEIGHTS)
    with config_context(enable_metadata_routing=True):
        assert model.score(X, y, WEIGHTS) == pytest.approx(expected)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_validation_rows_do_not_leak_into_training(l1_ratio):
    def get_first_fold_coefficient(X, y):
        search = GDRegressorCV(
            ALPHAS, l1_ratio=l1_ratio, scoring=lambda m, *_: m.coef_[2]
        )
        return search.fit(X, y).cv_results_["split0_test_score"]

    X_outliers, y_outliers = X.copy(), y.copy()
    X_outliers[:80] *= 1e9
    y_outliers[:80] = -1e15
    assert_allclose(
        get_first_fold_coefficient(X_outliers, y_outliers),
        get_first_fold_coefficient(X, y),
        rtol=1e-9,
    )


def test_scores_of_nearly_exact_fit_are_accurate():
    target = X @ np.arange(10) + 1e-6 * np.sin(y)
    model = GDRegressorCV([1e-12], cv=2).fit(X, target)
    errors = GDRegressor(1e-12).fit(X[221:], target[221:]).predict(X) - target
    expected = -np.mean(errors[:221] ** 2)
    assert_allclose(model.cv_results_["split0_test_score"], expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": [0.5, 1]}, {"scoring": "r2"}])
def test_dask_pass_count_is_independent_of_grid_size(options):
    reads = []

    def read_block(block):
        reads.append(len(block))
        return block

    dask_input = da.from_array(X, (150, -1)).map_blocks(
        read_block, meta=np.empty((0, 0))
    )
    passes, options = [], options | {"cv": KFold(3, shuffle=True, random_state=0)}
    for n_alphas in (3, 30):
        reads.clear()
        search = GDRegressorCV(n_alphas, **options).fit(
            dask_input, da.from_array(y), WEIGHTS
        )
        passes.append(sum(reads) / len(X))
    assert passes == [6 if "scoring" in options else 3] * 2
    expected = GDRegressorCV(30, **options).fit(X, y, WEIGHTS)
    assert_allclose(get_fold_scores(search), get_fold_scores(expected), rtol=1e-9)
    assert_allclose(search.coef_, expected.coef_, rtol=1e-8)


def test_result_is_independent_of_n_jobs():
    serial, threaded = (
        GDRegressorCV(20, l1_ratio=1, n_jobs=n).fit(*make_wide_data()) for n in (1, 2)
    )
    assert_array_equal(get_fold_scores(serial), get_fold_scores(threaded))


def test_select_from_model_uses_nonzero_coefficients():
    selector = SelectFromModel(GDRegressorCV([20, 10], l1_ratio=1)).fit(X, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_ != 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 0}, "alphas"),
        ({"alphas": [1, 0]}, "Each of the alphas"),
        ({"alphas": [[1]]}, "list of positive"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio"),
        ({"l1_ratio": []}, "at least one"),
        ({"scoring": ["r2"]}, "one scorer"),
        ({"scoring": lambda *_: {"a": 0, "b": 1}}, "one scorer"),
        ({"scoring": lambda *_, **__: np.nan}, "NaN"),
        ({"tol": None}, "tol"),
        ({"cv": []}, "no splits"),
        ({"cv": [([1, 2], [0])]}, "Fold 0 has no row of positive weight to score"),
    ],
)
def test_invalid_parameter_raises(options, message):
    with pytest.raises(ValueError, match=message):
        GDRegressorCV(**{"alphas": 2} | options).fit(X, y, WEIGHTS)
