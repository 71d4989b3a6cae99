"""Saved models hold plain data, survive round trips, and load in later versions."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from estimator_cases import compute_outputs
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import SAVED_DIRECTORY, X, compute_method_outputs, fit_models
from sklearn.base import clone

import sklearn_gd
from sklearn_gd._base import serialization

PUBLIC_TYPE_NAMES = {
    f"{public_type.__module__}.{public_type.__name__}"
    for public_type in map(vars(sklearn_gd).get, sklearn_gd.__all__)
}

# By default, skops trusts only the older csr_matrix.
CSR_ARRAY_TYPE_NAME = "scipy.sparse._csr.csr_array"


def round_trip_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    return joblib.load(io.BytesIO(file.getvalue()))


def round_trip_skops(model):
    """skops rejects any type that is neither plain data nor listed as trusted."""
    return skops.io.loads(
        skops.io.dumps(model), trusted=[*PUBLIC_TYPE_NAMES, CSR_ARRAY_TYPE_NAME]
    )


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda model: pickle.loads(pickle.dumps(model)),
        round_trip_joblib,
        round_trip_skops,
    ],
    ids=["pickle", "joblib", "skops"],
)
def test_round_trips(round_trip):
    for model in fit_models().values():
        model.predict(np.ones((2, 4)))  # This fills a cache, which must not be saved.
        loaded = round_trip(model)
        np.testing.assert_equal(
            compute_method_outputs(loaded), compute_method_outputs(model)
        )


def test_model_loads_from_read_only_memory_map(tmp_path):
    for name, model in fit_models().items():
        joblib.dump(model, tmp_path / name)
        loaded = joblib.load(tmp_path / name, mmap_mode="r")
        np.testing.assert_equal(
            compute_method_outputs(loaded), compute_method_outputs(model)
        )


@pytest.mark.parametrize(
    "path",
    sorted(SAVED_DIRECTORY.glob("*/*.pickle")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_stored_model_loads_with_all_attributes(path):
    model, refitted = pickle.loads(path.read_bytes()), fit_models()[path.stem]
    # A parameter that is newer than the file has its default on the class.
    class_defaults = {
        name for name in refitted.get_params() if hasattr(type(refitted), name)
    }
    assert vars(model).keys() | class_defaults == vars(refitted).keys()
    # A model keeps the cache_size that it was saved with, whatever the default is now.
    has_old_cache_size = path.parent.name == "format_1" and "cache_size" in vars(model)
    saved_params = {"cache_size": 200} if has_old_cache_size else {}
    np.testing.assert_equal(
        clone(model).get_params(), refitted.get_params() | saved_params
    )
    actual, expected = (
        compute_method_outputs(copy.deepcopy(model)),
        np.load(path.with_suffix(".npz")),
    )
    assert actual.keys() == expected.keys()
    for method, values in actual.items():
        if values.dtype.kind == "f":
            assert_allclose(values, expected[method], rtol=1e-9, atol=1e-12)
        else:
            assert_array_equal(values, expected[method])


@pytest.mark.parametrize(
    "path",
    sorted(SAVED_DIRECTORY.glob("*/regressor*.pickle")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_stored_regressor_is_unchanged_after_format_is_raised(path, monkeypatch):
    expected = vars(pickle.loads(path.read_bytes()))
    version = serialization.FORMAT_VERSION + 1
    monkeypatch.setattr(serialization, "FORMAT_VERSION", version)
    np.testing.assert_equal(vars(pickle.loads(path.read_bytes())), expected)


def test_every_model_is_stored():
    assert {
        path.stem for path in SAVED_DIRECTORY.glob("*/*.pickle")
    } == fit_models().keys()


def test_set_params_has_no_effect_until_next_fit():
    new_params = {
        "kernel": "sigmoid",
        "gamma": 9.0,
        "C": 7.0,
        "degree": 1,
        "coef0": 2.0,
    }
    new_params |= {"nu": 0.9, "epsilon": 3.0, "alpha": 5.0, "fit_intercept": False}
    rows = X + 0.1
    for model in fit_models().values():
        expected = compute_outputs(copy.deepcopy(model), rows)
        model.set_params(
            **{k: new_params[k] for k in new_params.keys() & model.get_params()}
        )
        assert_array_equal(compute_outputs(model, rows), expected)


@pytest.mark.parametrize("name", ["svc", "svc_cv", "regressor"])
def test_newer_format_raises(name):
    model = fit_models()[name]
    state = model.__getstate__()
    state["_format"] += 1
    with pytest.raises(ValueError, match=r"newer sklearn_gd.*Upgrade"):
        type(model)().__setstate__(state)
