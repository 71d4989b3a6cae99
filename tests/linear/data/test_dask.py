"""Dask collections, on a real cluster on loopback."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1, "l1_ratio": 1}, {"loss": "huber", "epsilon": 150}]
)
def test_dask_array_fit_matches_in_memory_fit(client, options):
    weights = np.arange(len(y)) // 100  # The first chunk has zero weight.
    targets = np.column_stack([y, np.log(y)])
    dask_input = da.from_array(X, chunks=(100, 4))
    model = GDRegressor(**options).fit(
        dask_input, da.from_array(targets, chunks=(77, 1)), weights
    )
    expected = GDRegressor(**options).fit(X, targets, weights)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-7, atol=1e-12)
    assert_allclose(model.predict(dask_input).compute(), model.predict(X))


def test_data_frame_with_empty_partition_matches_in_memory_fit(client):
    frame = pd.DataFrame(X, columns=list("abcdefghij")).assign(y=y, row=range(len(y)))
    dask_input = dd.from_pandas(frame, npartitions=12).query("row >= 50")
    features = dask_input.drop(columns=["y", "row"])
    model = GDRegressor().fit(features, dask_input.y)
    assert_array_equal(model.feature_names_in_, list("abcdefghij"))
    expected = GDRegressor().fit(X[50:], y[50:]).predict(X[50:])
    assert_allclose(model.predict(features).compute(), expected)
    assert_allclose(GDRegressor().fit(features, y[50:]).coef_, model.coef_)


def test_early_stopping_splits_each_chunk(client):
    model = GDRegressor(
        early_stopping=True, validation_fraction=0.25, fit_intercept=False
    )
    model.fit(da.eye(40, chunks=20), y[:40])
    assert (model.coef_.reshape(2, 20) == 0).sum(axis=1).tolist() == [5, 5]


def test_predict_is_lazy_and_errors_name_their_cause(client):
    X_with_nan = da.from_array(X * np.nan, chunks=(100, 10))
    predictions = GDRegressor().fit(X, y).predict(X_with_nan)
    with pytest.raises(ValueError, match="NaN"):
        predictions.compute()
    with pytest.raises(ValueError, match="NaN"):
        GDRegressor().fit(X_with_nan, y)
    with pytest.raises(ValueError, match="unequal lengths"):
        GDRegressor().fit(X_with_nan, y[1:])
    with pytest.raises(ValueError, match="'sgd' does not support Dask input"):
        GDRegressor(solver="sgd").fit(X_with_nan, y)


def test_fit_recovers_from_worker_failure(client, tmp_path):
    log = tmp_path / "reads"

    def read_chunk(chunk, block_id=None):
        """The first read of a chunk is for the summary; the second is the main pass."""
        if block_id == (2, 0):
            with log.open("a") as file:
                file.write("x")
            if log.read_text() == "xx":
                os._exit(1)
        return chunk

    dask_input = da.from_array(X, chunks=(100, 10)).map_blocks(read_chunk, dtype=float)
    assert_allclose(
        GDRegressor().fit(dask_input, y).coef_, GDRegressor().fit(X, y).coef_
    )
    assert len(log.read_text()) > 2


@pytest.mark.parametrize("is_filtered", [False, True])
def test_parquet_files_fit_and_score_as_in_memory(tmp_path, is_filtered):
    names = list("abcdefghij")
    frame = pd.DataFrame(X, columns=names).assign(y=y, w=np.arange(len(y)) % 3)
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)
    dask_input = dd.read_parquet(tmp_path)
    if is_filtered:
        frame, dask_input = frame[frame.a > 40], dask_input[dask_input.a > 40]
    expected = GDRegressor().fit(frame[names[:4]], frame.y, frame.w)
    score = expected.score(frame[names[:4]], frame.y, frame.w)
    for label_arguments in [
        (dask_input.y, dask_input.w),
        (frame.y, frame.w),
        (dask_input.y.repartition(npartitions=2), dask_input.w.to_dask_array()),
    ]:
        model = GDRegressor().fit(dask_input[names[:4]], *label_arguments)
        assert_allclose(model.coef_, expected.coef_)
        assert model.score(dask_input[names[:4]], *label_arguments) == pytest.approx(
            score, rel=1e-12
        )
    predictions = model.predict(dask_input[names[:4]]).compute()
    assert_allclose(predictions, expected.predict(frame[names[:4]]))


def test_multi_output_score_with_constant_target():
    targets = np.column_stack([y, 1e9 + np.log(y), np.full(len(y), 3.0)])
    model = GDRegressor().fit(X, targets)
    dask_input = model.score(
        da.from_array(X, chunks=100), da.from_array(targets, chunks=70)
    )
    assert dask_input == pytest.approx(model.score(X, targets))


def test_fit_is_independent_of_delayed_pure_setting(client):
    model = GDRegressor(loss="huber", epsilon=50)
    expected = model.fit(X, y).coef_
    with dask.config.set(delayed_pure=True):
        model.fit(da.from_array(X, chunks=(221, 10)), y)
    assert_allclose(model.coef_, expected, rtol=1e-7)


def test_rank_tolerance_follows_chunk_dtype():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 300))
    X_float32, target = np.float32([a, b, a - b]).T, a + 2 * b + 0.1 * noise
    frame = dd.from_pandas(pd.DataFrame(X_float32).astype({2: float}), npartitions=3)
    for dask_input in (da.from_array(X_float32, chunks=100), frame):
        model = GDRegressor().fit(dask_input, target)
        assert_allclose(model.coef_, np.array([4, 5, -1]) / 3, atol=0.02)


def test_newton_refinement_supports_dask_input():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 1e10, 400), rng.exponential(1, 400)
    timestamps = da.from_array(np.column_stack([start, start + duration]), chunks=200)
    model = GDRegressor(1e-6, l1_ratio=1, loss="huber", epsilon=5)
    with dask.config.set(scheduler="synchronous"):
        model.fit(timestamps, duration + rng.normal(0, 0.1, 400))
    assert_allclose(model.coef_, [-1, 1], atol=0.02)
