"""Compile sklearn_gd's functions for this machine, so that no fit has to wait."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from ._base.jit import cache
from ._workloads import WORKLOADS, run_workload


def compile_all() -> None:
    """Run every workload, in a process for each core. They fill the code cache."""
    calls = (delayed(run_workload)(*workload) for workload in WORKLOADS)
    n_jobs = min(cpu_count(), len(WORKLOADS))
    results = Parallel(n_jobs, batch_size=1, return_as="generator_unordered")(calls)
    for _ in tqdm(results, "Compiling", len(WORKLOADS)):
        pass


def compile_for_shipping(output_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["NUMBA_CACHE_DIR"] = cache_directory
        compile_all()
        ignore_locks = shutil.ignore_patterns("*.lock")
        shutil.copytree(
            Path(cache_directory, "sklearn_gd"), output_directory, ignore=ignore_locks
        )
    (output_directory / "fingerprint").write_text(cache.FINGERPRINT or "")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m sklearn_gd.precompile", description=__doc__
    )
    parser.add_argument("--output", type=Path, help=argparse.SUPPRESS)  # For setup.py.
    if output_directory := parser.parse_args().output:
        compile_for_shipping(output_directory)
    else:
        compile_all()


if __name__ == "__main__":
    main()
