"""Download the real data sets from their publishers, and save them as NAME.npz.

It needs pandas, and openpyxl for power_plant. The data keeps its publishers' terms,
and is not part of this repository.
"""

import io
import sys
import urllib.request
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import fetch_openml, load_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder

from .catalog import CATALOG, write_dataset
from .dataset import Dataset

LIBSVM_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/"
UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
REUTERS_URL = "https://www.cs.umb.edu/~smimarog/textmining/datasets/"
INSTEVAL_URL = "https://vincentarelbundock.github.io/Rdatasets/csv/lme4/InstEval.csv"
CALIFORNIA_URL = (
    "https://raw.githubusercontent.com/ageron/handson-ml2/master/"
    "datasets/housing/housing.csv"
)
# The OpenML data set "house_sales".
KC_HOUSE_OPENML_ID = 42092
# OpenML's Fashion-MNIST has the official test set after this many training rows.
FASHION_TRAINING_ROW_COUNT = 60_000
# A server that sends nothing for this long is treated as unreachable.
DOWNLOAD_TIMEOUT_SECONDS = 60


def _download_file(url: str, zip_member: str | None = None) -> io.BytesIO:
    with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
        file = io.BytesIO(response.read())
    if zip_member is None:
        return file
    with zipfile.ZipFile(file) as archive:
        return io.BytesIO(archive.read(zip_member))


def _download_table(url: str, zip_member: str | None = None, **options: Any) -> Any:
    import pandas as pd

    return pd.read_csv(_download_file(url, zip_member), **options)


def _download_lines(url: str, zip_member: str | None = None) -> tuple[Any, Any]:
    """Return the labels and the texts of a file whose lines are label, tab, text."""
    lines = _download_file(url, zip_member).read().splitlines()
    labels, texts = zip(*(line.decode().split("\t", 1) for line in lines), strict=True)
    return np.array(labels), texts


def _convert_table(table: Any, target: Any, categorical: Sequence[Any] = ()) -> Dataset:
    """Return the numeric columns, followed by the one-hot `categorical` columns."""
    X = table.drop(columns=[target, *categorical]).to_numpy(float)
    if categorical:
        encoder = OneHotEncoder(sparse_output=False)
        X = np.hstack([X, encoder.fit_transform(table[list(categorical)].to_numpy())])
    return Dataset(X, table[target].to_numpy(float))


def _fetch_libsvm(name: str) -> Dataset:
    spec, arrays = CATALOG[name], []
    for suffix in ("", ".t") if spec.test_row_count else ("",):
        file = _download_file(LIBSVM_URL + name + suffix)
        X, y = load_svmlight_file(file, n_features=spec.feature_count, zero_based=False)
        arrays += [X if spec.nonzeros_per_row else X.toarray(), y]
    return Dataset(*arrays)


def _fetch_magic04() -> Dataset:
    table = _download_table(UCI_URL + "magic/magic04.data", header=None)
    target = table.columns[-1]
    table[target] = table[target] == "h"
    return _convert_table(table, target)


def _fetch_adult() -> Dataset:
    import pandas as pd

    options = {"header": None, "skipinitialspace": True, "na_values": "?"}
    training = _download_table(UCI_URL + "adult/adult.data", **options).dropna()
    test = _download_table(UCI_URL + "adult/adult.test", skiprows=1, **options).dropna()
    table = pd.concat([training, test], ignore_index=True)
    target = table.columns[-1]
    table[target] = table[target].str.startswith(">")
    categorical = list(table.select_dtypes(exclude=["number", "bool"]))
    dataset, row_count = _convert_table(table, target, categorical), len(training)
    X, y = dataset.X, dataset.y
    return Dataset(X[:row_count], y[:row_count], X[row_count:], y[row_count:])


def _fetch_pendigits() -> Dataset:
    arrays = []
    for suffix in ("tra", "tes"):
        file = _download_file(f"{UCI_URL}pendigits/pendigits.{suffix}")
        values = np.loadtxt(file, delimiter=",")
        arrays += [values[:, :-1], values[:, -1]]
    return Dataset(*arrays)


def _fetch_sms_spam() -> Dataset:
    url = UCI_URL + "00228/smsspamcollection.zip"
    labels, texts = _download_lines(url, "SMSSpamCollection")
    return Dataset(CountVectorizer().fit_transform(texts), labels == "spam")


def _fetch_reuters_r8() -> Dataset:
    labels, texts = _download_lines(REUTERS_URL + "r8-train-all-terms.txt")
    test_labels, test_texts = _download_lines(REUTERS_URL + "r8-test-all-terms.txt")
    vectorizer, classes = CountVectorizer(token_pattern=r"\S+"), np.unique(labels)
    return Dataset(
        vectorizer.fit_transform(texts),
        classes.searchsorted(labels),
        vectorizer.transform(test_texts),
        classes.searchsorted(test_labels),
    )


def _fetch_fashion20k() -> Dataset:
    X, y = fetch_openml("Fashion-MNIST", version=1, return_X_y=True, as_frame=False)
    X, y, spec = X.astype(np.uint8), y.astype(int), CATALOG["fashion20k"]
    rows = np.arange(spec.row_count)
    test_rows = FASHION_TRAINING_ROW_COUNT + np.arange(spec.test_row_count)
    return Dataset(X[rows], y[rows], X[test_rows], y[test_rows])


def _fetch_california() -> Dataset:
    table = _download_table(CALIFORNIA_URL).drop(columns="ocean_proximity").dropna()
    return _convert_table(table, "median_house_value")


def _fetch_casp() -> Dataset:
    return _convert_table(_download_table(UCI_URL + "00265/CASP.csv"), "RMSD")


def _fetch_power_plant() -> Dataset:
    import pandas as pd

    file = _download_file(UCI_URL + "00294/CCPP.zip", "CCPP/Folds5x2_pp.xlsx")
    return _convert_table(pd.read_excel(file), "PE")


def _fetch_naval() -> Dataset:
    url = UCI_URL + "00316/UCI%20CBM%20Dataset.zip"
    values = np.loadtxt(_download_file(url, "UCI CBM Dataset/data.txt"))
    # Of the two targets in the last columns, the first is the compressor's decay.
    return Dataset(values[:, :-2], values[:, -2])


def _fetch_bike_hour() -> Dataset:
    table = _download_table(UCI_URL + "00275/Bike-Sharing-Dataset.zip", "hour.csv")
    table = table.drop(columns=["instant", "dteday", "casual", "registered"])
    categorical = ["season", "mnth", "hr", "weekday", "weathersit"]
    return _convert_table(table, "cnt", categorical)


def _fetch_kc_house() -> Dataset:
    table = fetch_openml(data_id=KC_HOUSE_OPENML_ID, as_frame=True).frame
    table = table.drop(columns=["id", "date"], errors="ignore")
    return _convert_table(table, "price", ["zipcode"])


def _fetch_insteval() -> Dataset:
    table = _download_table(INSTEVAL_URL)
    factors = table[["s", "d", "studage", "lectage", "service", "dept"]]
    return Dataset(OneHotEncoder().fit_transform(factors), table["y"].to_numpy())


# debian_words and debian_minilm were derived from Debian 12's package descriptions, and
# have no published copy.
FETCHERS: dict[str, Callable[[], Dataset]] = {
    "svmguide1": lambda: _fetch_libsvm("svmguide1"),
    "a9a": lambda: _fetch_libsvm("a9a"),
    "w8a": lambda: _fetch_libsvm("w8a"),
    "magic04": _fetch_magic04,
    "adult": _fetch_adult,
    "pendigits": _fetch_pendigits,
    "sms_spam": _fetch_sms_spam,
    "reuters_r8": _fetch_reuters_r8,
    "fashion20k": _fetch_fashion20k,
    "california": _fetch_california,
    "casp": _fetch_casp,
    "power_plant": _fetch_power_plant,
    "naval": _fetch_naval,
    "bike_hour": _fetch_bike_hour,
    "kc_house": _fetch_kc_house,
    "insteval": _fetch_insteval,
}


def _validate_shape(name: str, dataset: Dataset) -> None:
    spec = CATALOG[name]
    test_row_count = 0 if dataset.y_test is None else len(dataset.y_test)
    actual = dataset.X.shape[0], test_row_count, dataset.X.shape[1]
    expected = spec.row_count, spec.test_row_count, spec.feature_count
    if actual != expected:
        raise ValueError(
            f"{name} has (rows, test rows, features) = {actual}; expected {expected}."
        )


def fetch_datasets(directory: Path, names: Sequence[str]) -> list[str]:
    """Download the sets that `directory` lacks. Return the names that failed."""
    directory.mkdir(parents=True, exist_ok=True)
    failed_names = []
    for name in names:
        path = directory / f"{name}.npz"
        if path.exists():
            message = "already present"
        elif name not in FETCHERS:
            message = "no published copy; runs will use a generated stand-in"
        else:
            try:
                dataset = FETCHERS[name]()
                _validate_shape(name, dataset)
                write_dataset(dataset, path)
                message = f"saved as {path}"
            except Exception as error:  # One unreachable source must not stop the rest.
                failed_names.append(name)
                message = f"failed ({error!r}); runs will use a generated stand-in"
        print(f"{name}: {message}", file=sys.stderr)
    return failed_names
