"""Random RBF problems, on which the solver was not tuned.

Published seeds depend on the distributions here, and on the order of the random calls.
"""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from ..harness.data.dataset import (
    DataOptions,
    Dataset,
    Matrix,
    define_generated_data,
    encode_labels,
)
from ..harness.data.generators import compute_tfidf, sample_zipf_words
from ..harness.definitions import Case, Implementation, register_suite
from ..harness.optimality import check_kernel_classifier, compute_scale_gamma
from ..harness.probes import collect_multipliers, time_fit
from .kernel import DENSE_PEERS, SMALL_PAIR_PEERS, define_kernel_implementations

# Work is in units of one feature of one dense kernel entry. This is the exponential's.
WORK_PER_ENTRY = 16
# The fixed cost of solving one class pair.
WORK_PER_PAIR = 1e6
# A sparse value costs more than a dense one, as it needs an indexed load.
WORK_PER_WORD = 10
# With fewer rows, a class pair is trivial.
MIN_ROWS_PER_CLASS = 4
# Below this many rows in a class pair, scikit-learn tends to be the fastest peer.
SMALL_PAIR_ROW_COUNT = 1000
# Twenty problems take minutes with this timeout for each peer.
DEFAULT_TIMEOUT_SECONDS = 10.0
# We get a longer timeout than the peers, so that a loss has a ratio.
SUBJECT_TIMEOUT_FACTOR = 3
# The mean over many problems averages the noise, so each one is repeated only briefly.
TIME_BUDGET_SECONDS = 0.5


class ProblemSpec(NamedTuple):
    kind: str
    row_count: int
    feature_count: int
    class_count: int
    words_per_row: int
    dtype: str
    label_noise: float  # The fraction of the labels that are drawn again at random.
    C: float
    gamma_factor: float  # A multiple of gamma="scale".
    seed: int

    @property
    def rows_per_pair(self) -> float:
        return 2 * self.row_count / self.class_count

    def estimate_work(self) -> float:
        is_text = self.kind == "text"
        width = WORK_PER_WORD * self.words_per_row if is_text else self.feature_count
        kernel_work = self.rows_per_pair**2 * (width + WORK_PER_ENTRY)
        return math.comb(self.class_count, 2) * (kernel_work + WORK_PER_PAIR)

    def __str__(self) -> str:
        kind = self.kind + f" of {self.words_per_row} words" * (self.kind == "text")
        return (
            f"{kind}, {self.row_count:,} x {self.feature_count:,}, {self.dtype}, "
            f"{self.class_count} classes, noise {self.label_noise:.1%}, "
            f"C={self.C:.3g}, gamma={self.gamma_factor:.2g} x scale"
        )


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _generate_clusters(
    rng: np.random.Generator, y: np.ndarray, spec: ProblemSpec
) -> Matrix:
    """Return one to three Gaussian clusters per class, 3 to 8 deviations apart."""
    cluster_count = rng.integers(1, 4)
    centers = rng.standard_normal((spec.class_count, cluster_count, spec.feature_count))
    centers *= rng.uniform(3, 8) / np.sqrt(2 * spec.feature_count)
    X = centers[y, rng.integers(cluster_count, size=len(y))]
    return X + rng.standard_normal(X.shape)


def _generate_embeddings(
    rng: np.random.Generator, y: np.ndarray, spec: ProblemSpec
) -> Matrix:
    """Return clusters in a subspace of decaying variance, with rows of unit norm."""
    rank = round(_sample_log_uniform(rng, 4, min(64, spec.feature_count // 2)))
    basis = rng.standard_normal((rank, spec.feature_count))
    basis /= np.sqrt(np.arange(1, rank + 1))[:, None]
    X = _generate_clusters(rng, y, spec._replace(feature_count=rank)) @ basis
    return normalize(X + 0.2 * rng.standard_normal(X.shape))


def _generate_text(
    rng: np.random.Generator, y: np.ndarray, spec: ProblemSpec
) -> Matrix:
    """Return tf-idf of Zipf-distributed words, some of them permuted by class."""
    words = sample_zipf_words(rng, len(y), spec.feature_count, spec.words_per_row)
    permutations = np.array(
        [rng.permutation(spec.feature_count) for _ in range(spec.class_count)]
    )
    is_topical = rng.random(words.shape) < rng.uniform(0.1, 0.5)
    words = np.where(is_topical, permutations[y[:, None], words], words)
    return compute_tfidf(words, spec.feature_count)


GENERATORS = {
    "clusters": _generate_clusters,
    "embeddings": _generate_embeddings,
    "text": _generate_text,
}
KIND_PROBABILITIES = {"clusters": 0.4, "embeddings": 0.3, "text": 0.3}
MIN_FEATURE_COUNTS = {"clusters": 2, "embeddings": 32, "text": 200}
# About ten times the smallest problem's work. Near that, the draw would never end.
MIN_WORK = 5e7


def draw_problem(rng: np.random.Generator, max_work: float) -> ProblemSpec:
    """Draw problems until one's estimated work is at most `max_work`."""
    # The kind is drawn once, as rejection would otherwise favor the cheap kinds.
    kind = str(rng.choice(list(KIND_PROBABILITIES), p=[*KIND_PROBABILITIES.values()]))
    sample = partial(_sample_log_uniform, rng)
    while True:
        spec = ProblemSpec(
            kind,
            row_count=round(sample(100, 200_000)),
            feature_count=round(sample(MIN_FEATURE_COUNTS[kind], 4000)),
            class_count=2 if rng.random() < 0.4 else round(sample(3, 500)),
            words_per_row=round(sample(5, 200)),
            dtype=str(rng.choice(["float32", "float64"])),
            label_noise=0.0 if rng.random() < 0.3 else sample(0.005, 0.3),
            C=sample(0.01, 1e4),
            gamma_factor=sample(0.1, 30),
            seed=int(rng.integers(2**32)),
        )
        has_rows = spec.row_count >= MIN_ROWS_PER_CLASS * spec.class_count
        if has_rows and spec.estimate_work() <= max_work:
            return spec


def generate_problem(options: DataOptions, spec: ProblemSpec) -> Dataset:
    rng, row_count = (
        np.random.default_rng(spec.seed),
        options.scale_count(spec.row_count),
    )
    class_count = min(spec.class_count, row_count // MIN_ROWS_PER_CLASS)
    spec = spec._replace(class_count=class_count)
    y = np.arange(row_count) % class_count
    X = GENERATORS[spec.kind](rng, y, spec).astype(spec.dtype)
    is_noisy = rng.random(row_count) < spec.label_noise
    is_noisy[:class_count] = False  # Every class keeps at least one row.
    y[is_noisy] = rng.integers(class_count, size=is_noisy.sum())
    order = rng.permutation(row_count)
    return encode_labels(Dataset(X[order], y[order]))


def _define_implementations(
    spec: ProblemSpec, options: Namespace, dataset: Dataset
) -> list[Implementation]:
    is_small = spec.rows_per_pair < SMALL_PAIR_ROW_COUNT
    peers = SMALL_PAIR_PEERS if is_small else DENSE_PEERS
    peers = [peer for peer in peers if spec.kind != "text" or peer != "aoclda"]
    gamma = spec.gamma_factor * compute_scale_gamma(dataset.X)
    parameters = {"C": spec.C, "gamma": gamma}
    return define_kernel_implementations("SVC", parameters, peers, options)


@register_suite(
    "draw",
    options={
        "--seed": {"type": int, "default": 0, "help": "selects the problems"},
        "--count": {"type": int, "default": 20, "help": "the number of problems"},
        "--work": {"type": float, "default": 1e12, "help": "a problem's maximum work"},
    },
)
def build_draw_cases(options: Namespace) -> Iterator[Case]:
    """DualSVC on randomly drawn problems."""
    if not options.work >= MIN_WORK:
        raise SystemExit(
            f"Got --work={options.work:g}; expected at least {MIN_WORK:g}."
        )
    rng = np.random.default_rng(options.seed)
    timeout = options.timeout or DEFAULT_TIMEOUT_SECONDS
    for index in range(1, options.count + 1):
        spec = draw_problem(rng, options.work)
        yield Case(
            f"#{index:02} {spec}",
            define_generated_data(str(spec), generate_problem, spec),
            partial(_define_implementations, spec, options),
            probes=(time_fit, collect_multipliers),
            check=check_kernel_classifier,
            time_budget=TIME_BUDGET_SECONDS,
            subject_timeout=SUBJECT_TIMEOUT_FACTOR * timeout,
            peer_timeout=timeout,
            stops_early=True,
        )
