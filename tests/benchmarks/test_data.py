"""Loading, stand-ins and downloads. No test uses the network or a real data set."""

import io
from urllib.error import URLError

import numpy as np
import pytest
from scipy import sparse

from benchmarks.harness.data import download
from benchmarks.harness.data.catalog import CATALOG, read_dataset, write_dataset
from benchmarks.harness.data.dataset import DataOptions, Dataset, Origin
from benchmarks.harness.data.loading import define_real_data
from benchmarks.harness.probes import Job, time_fit, time_predict


def load_numbered_rows(directory, row_count):
    """Load a set without a test split, whose only feature is the row's index."""
    indices = np.arange(300)
    write_dataset(Dataset(indices[:, None], indices % 2), directory / "magic04.npz")
    return define_real_data("magic04", "raw", row_count).load(DataOptions(directory))


def measure_predictions(dataset):
    job = Job("sklearn.svm:SVC", {}, dataset, (), 1, 1.0, np.inf)
    time_fit(job)
    return time_predict(job)


def test_no_accuracy_is_reported_without_held_out_rows(tmp_path):
    dataset = load_numbered_rows(tmp_path, row_count=None)
    assert dataset.origin == Origin.REAL
    assert len(dataset.y) == 300
    assert dataset.X_test is None
    assert "held_out_accuracy" not in measure_predictions(dataset)


def test_held_out_rows_are_disjoint_from_training_rows(tmp_path):
    dataset = load_numbered_rows(tmp_path, row_count=250)
    assert sorted([*dataset.X[:, 0], *dataset.X_test[:, 0]]) == list(range(300))
    assert "held_out_accuracy" in measure_predictions(dataset)


@pytest.mark.parametrize("name", CATALOG)
def test_missing_set_is_replaced_by_a_labeled_stand_in(name, tmp_path):
    spec = CATALOG[name]
    dataset = define_real_data(name).load(DataOptions(tmp_path, scale=0.001))
    assert dataset.describe()["origin"] == "stand-in"
    assert sparse.issparse(dataset.X) == bool(spec.nonzeros_per_row)
    assert not spec.class_count or len(np.unique(dataset.y)) == spec.class_count


def test_sparse_archive_round_trip(tmp_path):
    X, y = sparse.csr_matrix(np.eye(5)), np.arange(5)
    write_dataset(Dataset(X, y, X[:2], y[:2]), tmp_path / "set.npz")
    dataset = read_dataset(tmp_path / "set.npz")
    np.testing.assert_array_equal(dataset.X.toarray(), np.eye(5))
    np.testing.assert_array_equal(dataset.X_test.toarray(), np.eye(5)[:2])
    np.testing.assert_array_equal(dataset.y_test, y[:2])


def test_fetch_saves_valid_sets_and_reports_the_others(tmp_path, monkeypatch, capsys):
    def download_mock_file(url, zip_member=None):
        name = url.rpartition("/")[2]
        row_counts = {"svmguide1": 3089, "svmguide1.t": 4000, "w8a": 10}
        if name not in row_counts:
            raise URLError("unreachable")
        return io.BytesIO(b"1 1:0.5 4:2\n" * row_counts[name])

    monkeypatch.setattr(download, "_download_file", download_mock_file)
    names = ["a9a", "w8a", "debian_words", "svmguide1"]
    assert download.fetch_datasets(tmp_path, names) == ["a9a", "w8a"]
    assert "expected (49749, 0, 300)" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["svmguide1.npz"]
    assert read_dataset(tmp_path / "svmguide1.npz").X[0].tolist() == [0.5, 0, 0, 2]
