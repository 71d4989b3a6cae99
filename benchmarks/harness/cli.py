"""The command line: list, fetch, run, report and compare."""

import argparse
import contextlib
import datetime
import math
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from .comparison import DEFAULT_TOLERANCE, compare_runs, format_comparison
from .data.catalog import CATALOG
from .definitions import Role, load_suites
from .environment import (
    REPOSITORY_ROOT,
    describe_hardware,
    get_commit,
    query_versions,
)
from .report import compute_ratios, format_report, format_summary, format_table
from .results import Run, Status, load_run, save_run
from .runner import Runner, select_cases

# Git ignores the build directory.
DEFAULT_OUTPUT_DIRECTORY = REPOSITORY_ROOT / "build" / "benchmarks"
# With this fraction of the rows, a case takes about as long as starting its workers.
QUICK_SCALE = 0.01


def parse_positive_float(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"got {text}; expected a positive number")
    return float(text)


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text}; expected a positive integer")
    return int(text)


def _parse_directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"got {text}; expected an existing directory")
    return Path(text).resolve()


def _parse_checkout(text: str) -> Path:
    if not Path(text, "sklearn_gd").is_dir():
        raise argparse.ArgumentTypeError(
            f"got {text}; expected a directory that contains sklearn_gd"
        )
    return Path(text).resolve()


def _parse_interpreter(text: str) -> str:
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"got {text}; expected a Python executable")
    # Resolving the symbolic link would leave the virtual environment.
    return os.path.abspath(path)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", nargs="+", default=[], help="select cases by parts of their names")
    add("--omit", nargs="+", default=[], help="exclude cases by parts of their names")
    add("--skip", nargs="+", default=[], help="exclude implementations by name")
    add("--data", type=_parse_directory, help="the directory that `fetch` filled")
    add("--peers", type=_parse_interpreter, help="a Python that has the peers")
    add("--installed", type=_parse_interpreter, help="a Python after `pip install .`")
    add("--baseline", type=_parse_checkout, help="also run this checkout, and compare")
    add("--output", type=Path, help="the JSON file; by default in build/benchmarks")
    add(
        "--measure",
        choices=["all", "time", "counts"],
        default="all",
        help="'counts' only counts kernel entries and solver steps; 'time' omits them",
    )
    add("--scale", type=parse_positive_float, help="multiply the data sizes by this")
    add("--runs", type=parse_positive_int, help="the maximum number of timed runs")
    add("--quick", action="store_true", help=f"--scale {QUICK_SCALE} --runs 1")
    add("--timeout", type=parse_positive_float, help="seconds for a peer's fit")
    add(
        "--stop-early",
        action="store_true",
        help="stop a peer that is slower than the fastest converged peer so far",
    )
    add("--cache-size", type=parse_positive_float, help="every kernel cache, in MB")
    for suite in load_suites().values():
        group = parser.add_argument_group(f"options of the suite {suite.name}")
        for flag, arguments in suite.options.items():
            group.add_argument(flag, **arguments)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="See docs/benchmarks.md."
    )
    add_command = parser.add_subparsers(dest="command", required=True).add_parser

    command = add_command("list", help="list the suites, or the cases of some")
    command.add_argument("suites", nargs="*", metavar="SUITE")
    _add_run_options(command)
    command.set_defaults(execute=_list_suites)

    command = add_command("fetch", help="download the real data sets")
    command.add_argument("directory", type=Path)
    command.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    command.set_defaults(execute=_fetch_datasets)

    command = add_command("run", help="run suites, print tables and save JSON")
    command.add_argument("suites", nargs="+", metavar="SUITE")
    _add_run_options(command)
    command.set_defaults(execute=_run_suites)

    command = add_command("report", help="print the tables of saved runs")
    command.add_argument("paths", nargs="+", type=Path, metavar="JSON")
    command.set_defaults(execute=_report_runs)

    command = add_command("compare", help="exit with status 1 on a regression")
    command.add_argument("before", type=Path)
    command.add_argument("after", type=Path)
    command.add_argument(
        "--tolerance",
        type=parse_positive_float,
        default=DEFAULT_TOLERANCE,
        help="the relative increase in time or memory that counts as noise",
    )
    command.set_defaults(execute=_compare_files)
    return parser


def _require_known_names(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            sys.exit(f"Got the {kind} {name!r}; expected one of {', '.join(known)}.")


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    options = build_parser().parse_args(arguments)
    if "suites" in options:
        _require_known_names("suite", options.suites, list(load_suites()))
        options.scale = options.scale or (QUICK_SCALE if options.quick else 1.0)
        options.runs = options.runs or (1 if options.quick else None)
    return options


def _list_suites(options: Namespace) -> int:
    suites = load_suites()
    if not options.suites:
        rows = [(suite.name, suite.description) for suite in suites.values()]
        print(format_table(["suite", "measures"], rows))
    for name in options.suites:
        for case in select_cases(suites[name], options):
            print(f"{name}: {case.name}")
    return 0


def _fetch_datasets(options: Namespace) -> int:
    from .data.download import fetch_datasets

    _require_known_names("data set", options.names, list(CATALOG))
    failed_names = fetch_datasets(options.directory, options.names or list(CATALOG))
    return int(bool(failed_names))


def _describe_run(options: Namespace) -> dict[str, object]:
    interpreters = {"peers": options.peers, "installed": options.installed}
    return {
        "start_time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "commit": get_commit(REPOSITORY_ROOT),
        "options": {
            name: str(value) if isinstance(value, Path) else value
            for name, value in vars(options).items()
            if name != "execute"
        },
        "hardware": describe_hardware(),
        "versions": query_versions(sys.executable),
        **{
            f"{name}_versions": query_versions(python)
            for name, python in interpreters.items()
            if python
        },
    }


def _run_suites(options: Namespace) -> int:
    """Return 1 if a subject failed, did not converge, or regressed from --baseline."""
    timestamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    path = options.output or DEFAULT_OUTPUT_DIRECTORY / f"{timestamp}.json"
    run = Run(_describe_run(options))
    if options.baseline:
        baseline = Run(run.metadata | {"commit": get_commit(options.baseline)})
    for name in options.suites:
        with contextlib.ExitStack() as stack:
            targets = [(stack.enter_context(Runner(options)), run, path)]
            if options.baseline:
                runner = Runner(options, options.baseline, includes_peers=False)
                baseline_path = path.with_suffix(".baseline.json")
                targets.append((stack.enter_context(runner), baseline, baseline_path))
            # The checkouts alternate, so that a drift in machine speed affects both.
            for case in select_cases(load_suites()[name], options):
                for runner, target_run, target_path in targets:
                    target_run.records += runner.run_case(name, case)
                    save_run(target_run, target_path)  # An interrupt loses one case.
        print(format_report([r for r in run.records if r.suite == name]), flush=True)
    if not run.records:
        sys.exit(
            f"Nothing was measured with --only={options.only}, --omit={options.omit}, "
            f"--skip={options.skip} and --measure={options.measure}; expected a case."
        )
    print(f"Saved {path}", file=sys.stderr)
    subjects = [record for record in run.records if record.role == Role.SUBJECT]
    exit_status = int(any(record.status != Status.OK for record in subjects))
    if options.baseline:
        exit_status |= _print_comparison(baseline, run, DEFAULT_TOLERANCE)
    return exit_status


def _load_run_or_exit(path: Path) -> Run:
    try:
        return load_run(path)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


def _report_runs(options: Namespace) -> int:
    ratios = []
    for path in options.paths:
        records = _load_run_or_exit(path).records
        print(format_report(records))
        ratios += compute_ratios(records, "fit_seconds")
    if ratios:
        print(format_summary("fit_seconds, all suites and files", ratios))
    return 0


def _print_comparison(before: Run, after: Run, tolerance: float) -> int:
    comparison = compare_runs(before, after, tolerance)
    print(format_comparison(comparison))
    if not (comparison.changes or comparison.failures):
        sys.exit("The runs have 0 comparable metrics; expected at least 1.")
    return int(comparison.regression_count > 0)


def _compare_files(options: Namespace) -> int:
    before, after = map(_load_run_or_exit, (options.before, options.after))
    return _print_comparison(before, after, options.tolerance)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    return options.execute(options)
