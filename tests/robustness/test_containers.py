"""The same values give the same model in every container type."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from estimator_cases import (
    ESTIMATORS,
    assert_outputs_close,
    compute_outputs,
    fit_and_compute_outputs,
    make_dataset,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.svm import SVC
from svm_reference import assert_optimal

from sklearn_gd import DualSVC, DualSVCCV, DualSVR, GDRegressor

COLUMN_NAMES = list("abcde")
RNG = np.random.default_rng(0)
# Products of these overflow 8 bits. The last column is boolean.
X = 50.0 * RNG.integers(0, 6, (60, 5)) * (RNG.random((60, 5)) < 0.6)
X[:, 4] = X[:, 4] > 0
Y = (X[:, 0] - X[:, 1] + RNG.normal(0, 60, 60) > 0).astype(int)


def make_frame_converter(*dtypes):
    return lambda X: pd.DataFrame(X, columns=COLUMN_NAMES).astype(
        dict(zip(COLUMN_NAMES, dtypes, strict=True))
    )


def to_csr_with_int64_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def make_noncanonical_converter(sparse_type):
    """Return a converter that stores each entry as two halves, in descending order."""

    def convert(X):
        rows = X.T if sparse_type is sparse.csc_array else X
        n_rows, n_columns = rows.shape
        values = np.tile(rows[:, ::-1] / 2, 2).ravel()
        indices = np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
        return sparse_type(
            (values, indices, 2 * n_columns * np.arange(n_rows + 1)), X.shape
        )

    return convert


CONTAINERS = {
    "lists": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    **{
        dtype: getattr(np, dtype)
        for dtype in ("uint8", "uint64", "float16", "longdouble")
    },
    "pandas": make_frame_converter("uint8", "int16", "float32", "float64", "bool"),
    "nullable": make_frame_converter("UInt8", "Int64", "Float32", "Float64", "boolean"),
    "arrow": make_frame_converter(
        *(
            f"{dtype}[pyarrow]"
            for dtype in ["uint8", "int64", "float", "double", "bool"]
        )
    ),
    "polars": lambda X: pl.DataFrame(X, COLUMN_NAMES).cast(
        {"a": pl.UInt8, "e": pl.Boolean}
    ),
    **{
        format_name: getattr(sparse, f"{format_name}_array")
        for format_name in ("bsr", "coo", "csc", "dia", "dok", "lil")
    },
    "csr_matrix": sparse.csr_matrix,
    "sparse uint8": lambda X: sparse.csr_array(np.uint8(X)),
    "64-bit indices": to_csr_with_int64_indices,
    "noncanonical csr": make_noncanonical_converter(sparse.csr_array),
    "noncanonical csc": make_noncanonical_converter(sparse.csc_array),
}


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("model", ESTIMATORS, ids=str)
def test_result_is_independent_of_container(model, tmp_path):
    def to_memory_map(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    y = Y + (0 if "SVC" in str(model) else np.sin(X[:, 2]))
    reference = clone(model).fit(X, y)
    expected = compute_outputs(reference, X)
    for name, convert in {**CONTAINERS, "memory map": to_memory_map}.items():
        print(name)
        X_converted = convert(X)
        pickled_original = pickle.dumps(copy.deepcopy(X_converted))
        assert_outputs_close(
            fit_and_compute_outputs(model, X_converted, y, X), expected
        )
        assert_outputs_close(compute_outputs(reference, X_converted), expected, 1e-10)
        if sparse.issparse(X_converted) and hasattr(X_converted, "indices"):
            assert_array_equal(
                X_converted.indices, pickle.loads(pickled_original).indices
            )
            assert_array_equal(X_converted.data, pickle.loads(pickled_original).data)


@pytest.mark.parametrize("model", ESTIMATORS, ids=str)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_input_arrays_are_not_modified_or_retained(model, container):
    X_converted, y, weights = container(X), Y.astype(float), np.arange(60.0) % 3
    arrays = (
        [X_converted.data, X_converted.indices, X_converted.indptr]
        if sparse.issparse(X_converted)
        else [X_converted]
    )
    copies = [(array, array.copy()) for array in [*arrays, y, weights]]
    fitted = clone(model).fit(X_converted, y, sample_weight=weights)
    expected = compute_outputs(fitted, X_converted)
    for array, original in copies:
        assert_array_equal(array, original)
        assert array.flags.writeable
        array[...] = 0  # The fitted model must not depend on them.
    assert_array_equal(compute_outputs(fitted, container(X)), expected)


@pytest.mark.parametrize("model", ESTIMATORS, ids=str)
def test_missing_value_raises(model):
    X_converted = CONTAINERS["nullable"](X)
    X_converted.iloc[3, 1] = pd.NA
    with pytest.raises(ValueError, match="NaN"):
        clone(model).fit(X_converted, Y)
    with pytest.raises(ValueError, match="NaN"):
        clone(model).fit(X_converted.fillna(0), Y).predict(X_converted)


STRING_LABELS = np.array(["no", "yes"])[Y]
LABELS = {
    "strings": STRING_LABELS.tolist(),
    "objects": STRING_LABELS.astype(object),
    "booleans": Y > 0,
    "floats": Y * 1.0,
    "unsigned": np.uint8(255 * Y),
    "categorical": pd.Series(pd.Categorical(STRING_LABELS, ["unused", "yes", "no"])),
    "nullable": pd.Series(Y, dtype="Int64"),
    "nullable booleans": pd.Series(Y > 0, dtype="boolean"),
    "arrow": pd.Series(STRING_LABELS, dtype="string[pyarrow]"),
    "polars": pl.Series(STRING_LABELS, dtype=pl.Categorical),
}


@pytest.mark.parametrize("model", [DualSVC(), DualSVCCV(Cs=[1.0], gammas=1)], ids=str)
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_label_types(model, labels):
    values = [list(labels)[Y.tolist().index(k)] for k in (0, 1)]
    expected = [values[k] for k in clone(model).fit(X, Y).predict(X)]
    assert clone(model).fit(X, labels).predict(X).tolist() == expected


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_label_raises(missing):
    labels = pd.Series([missing, *STRING_LABELS[1:]], dtype=object)
    with pytest.raises(ValueError, match=r"NaN|missing"):
        DualSVC().fit(X, labels)


@pytest.mark.parametrize("model", [DualSVR(), GDRegressor()], ids=str)
@pytest.mark.parametrize(
    "convert",
    [
        np.uint8,
        np.ndarray.tolist,
        lambda y: y > 0,
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.Series(y, dtype="int64[pyarrow]"),
        lambda y: pd.Series(y, index=range(len(y))[::-1]),
        pl.Series,
    ],
)
def test_target_and_weight_types(model, convert):
    weights = np.minimum(np.arange(60) % 4, 1)
    expected = fit_and_compute_outputs(
        model, X, Y * 1.0, X, sample_weight=weights * 1.0
    )
    assert_outputs_close(
        fit_and_compute_outputs(
            model, X, convert(Y), X, sample_weight=convert(weights)
        ),
        expected,
    )


def make_degenerate_data(name):
    X, y = make_dataset(60)
    if name == "opposite duplicates":
        return np.vstack([X, X[:30]]), np.append(y, 1 - y[:30])
    if name == "constant columns":
        return np.column_stack([X, np.zeros(60), np.full(60, 3.0)]), y
    if name == "zero rows":
        return X * (np.arange(60) % 3 > 0)[:, None], y
    if name == "a class of one":
        return X, np.append(2, y[1:])
    return np.random.default_rng(0).normal(size=(20, 20_000)), y[:20]


@pytest.mark.parametrize(
    "name",
    ["opposite duplicates", "constant columns", "zero rows", "a class of one", "wide"],
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_degenerate_data(name, container):
    X, y = make_degenerate_data(name)
    for kernel, solver in [
        ("rbf", "smo"),
        ("rbf", "qp"),
        ("poly", "gd"),
        ("linear", "auto"),
    ]:
        options = {"kernel": kernel, "decision_function_shape": "ovo"}
        model = DualSVC(solver=solver, probability=True, **options).fit(container(X), y)
        assert_optimal(model, X, y)
        expected = (
            SVC(tol=1e-6, max_iter=10**6, **options).fit(X, y).decision_function(X)
        )
        assert_outputs_close(model.decision_function(X), expected, 1e-4)
        np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert (model.probA_ < 0).all()
    centered = X - X.mean(axis=0)
    expected = (
        centered @ np.linalg.lstsq(centered, y - y.mean(), rcond=1e-10)[0] + y.mean()
    )
    assert_outputs_close(GDRegressor().fit(container(X), y).predict(X), expected)


@pytest.mark.parametrize("model", ESTIMATORS[:5], ids=str)
def test_identical_rows(model):
    rows = np.ones((10, 3))
    values = fit_and_compute_outputs(model, rows, np.arange(10) % 5 > 1, rows)
    assert np.isfinite(values).all()
    assert np.ptp(values) == 0


def test_dense_model_densifies_sparse_rows_in_batches():
    model = DualSVC().fit(np.random.default_rng(0).random((6, 5000)), np.arange(6) % 2)
    rows = sparse.eye_array(5000, format="csr")
    model.predict(rows[:9])
    tracemalloc.start()
    model.set_params(n_jobs=1).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 5
