"""A compiled function returns the right result in any state of the disk cache."""

import contextlib
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

from sklearn_gd._base.jit import cache, decorators, numba_internals
from sklearn_gd._base.jit.decorators import allocating

posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs a POSIX system.")


def double(x):
    return 2 * x


def needs_compilation(argument=21):
    """Call `double` as a new process would. Return True if Numba compiled it."""
    with event.install_recorder("numba:compile") as recorder:
        assert np.all(allocating(double)(argument) == 2 * argument)
    return bool(recorder.buffer)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "sklearn_gd"


@contextlib.contextmanager
def patch_to_raise(function_name, error_number):
    def raise_os_error(*args, **kwargs):
        raise OSError(error_number, os.strerror(error_number))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(function_name, raise_os_error)
        yield


def test_each_signature_is_compiled_once():
    read_only = np.broadcast_to(np.ones(2), 2)
    arguments = [21, 0.5, np.ones(2), np.ones(2, "f4"), np.ones(4)[::2], read_only]
    assert all(map(needs_compilation, arguments))
    assert not any(map(needs_compilation, arguments))


def test_changed_source_or_version_recompiles(monkeypatch):
    assert needs_compilation()
    monkeypatch.setattr(cache, "FINGERPRINT", "edited")
    assert needs_compilation()
    monkeypatch.setattr(numba, "__version__", "99")
    assert needs_compilation()
    monkeypatch.setattr(cache, "FINGERPRINT", None)
    assert (needs_compilation(), needs_compilation()) == (True, True)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:300] + bytes(500) + content[800:],
    ],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_file_is_replaced(corrupt, cache_directory):
    needs_compilation()
    (path,) = cache_directory.glob("*.nbc")
    path.write_bytes(corrupt(path.read_bytes()))
    assert (needs_compilation(), needs_compilation()) == (True, False)


def test_read_only_cache_is_loaded():
    """The write is patched to fail, as permissions would not stop the superuser."""
    needs_compilation()
    with patch_to_raise("pathlib.Path.write_bytes", errno.EROFS):
        assert not needs_compilation()
        assert (needs_compilation(0.5), needs_compilation(0.5)) == (True, True)


def test_read_only_install_uses_user_cache_directory(tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    home = tmp_path / "home"
    monkeypatch.setattr("numba.misc.appdirs.user_cache_dir", lambda *a, **k: home)
    assert (needs_compilation(), needs_compilation()) == (True, False)
    assert len(list(home.rglob("*.nbc"))) == 1


@posix_only
def test_full_disk_leaves_no_partial_file(cache_directory):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        assert needs_compilation()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [path for path in cache_directory.iterdir() if path.suffix != ".lock"]
    assert (needs_compilation(), needs_compilation()) == (True, False)


@posix_only
def test_cache_works_without_file_locks():
    with (
        patch_to_raise("fcntl.flock", errno.ENOLCK),
        patch_to_raise("fcntl.lockf", errno.ENOLCK),
    ):
        assert (needs_compilation(), needs_compilation()) == (True, False)


@posix_only
def test_cache_file_is_readable_by_other_users(cache_directory):
    original_umask = os.umask(0o022)
    try:
        needs_compilation()
    finally:
        os.umask(original_umask)
    assert [path.stat().st_mode & 0o777 for path in cache_directory.glob("*.nbc")] == [
        0o644
    ]


FORK_PROGRAM = """
import os, signal, threading, time
from numba.core import event
from sklearn_gd._base import clock
from sklearn_gd._base.jit.decorators import allocating

class SlowCompiler(event.Listener):
    def on_start(self, _):
        started.set()
        time.sleep(0.3)
    def on_end(self, _): pass

started = threading.Event()
event.register("numba:compile", SlowCompiler())
double = allocating(lambda x: 2 * x)
threading.Thread(target=double, args=[1]).start()
started.wait()
if not os.fork():
    signal.alarm(60)
    before = clock.get_time()
    print(double(0.25), clock.get_time() > before, flush=True)
    os._exit(0)
os.wait()
"""


@posix_only
def test_fork_during_compilation_does_not_deadlock():
    command = [sys.executable, "-Wignore", "-c", FORK_PROGRAM]
    assert subprocess.check_output(command, text=True).split() == ["0.5", "True"]


@pytest.fixture
def ship_code(cache_directory, tmp_path, monkeypatch):
    """Compile under a processor's name, and move the result into the package."""

    def install_shipped_code(processor):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(numba_internals, "get_processor", lambda: processor)
            assert needs_compilation()
        shutil.move(cache_directory, tmp_path / cache.SHIPPED_DIRECTORY)

    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    monkeypatch.setattr(numba.config, "CPU_NAME", None)
    return install_shipped_code


def test_shipped_code_is_independent_of_cache_directory(ship_code, monkeypatch):
    ship_code(numba_internals.get_processor())
    assert not needs_compilation()
    monkeypatch.setattr(np, "__version__", "99")
    monkeypatch.setattr(sys, "version", "a rebuild of the same version")
    assert not needs_compilation()


@pytest.mark.parametrize(
    ("target", "name", "value"),
    [
        (numba, "__version__", "99"),
        (numba.config, "OPT", type(numba.config.OPT)(0)),
        (cache.sysconfig, "get_config_var", lambda name: "another ABI"),
        (numba_internals, "get_processor", lambda: ("another", "")),
    ],
)
def test_shipped_code_that_does_not_match_is_not_loaded(
    target, name, value, ship_code, monkeypatch
):
    ship_code(numba_internals.get_processor())
    monkeypatch.setattr(target, name, value)
    assert needs_compilation()


@pytest.mark.parametrize("sign", "+-")
def test_portable_code_needs_its_instructions(sign, ship_code, monkeypatch):
    ship_code(("x86-64-v3", ""))
    other_features = (
        "+avx,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2,+xsave"
    )
    processor = "host", f"{other_features},{sign}avx2"
    monkeypatch.setattr(numba_internals, "get_processor", lambda: processor)
    assert needs_compilation() == (sign == "-")


def test_compilation_notice_is_printed_once(monkeypatch, capsys):
    monkeypatch.setattr(decorators, "NOTICE_DELAY", 0)
    monkeypatch.setattr(decorators, "notice_lock", decorators.threading.Lock())
    assert all(map(needs_compilation, [np.ones(2), np.ones(2, "f4")]))
    assert capsys.readouterr().err.count("python -m sklearn_gd.precompile") == 1


COMPILE_PROGRAM = """
import numpy as np
from numba.core import event
from sklearn_gd._svm.solvers.smo import step
with event.install_recorder("numba:compile") as recorder:
    gradient = np.zeros(16)
    step.subtract_columns(np.ones(16), np.zeros(1, np.intp), np.ones(1), gradient)
print(gradient.sum(), bool(recorder.buffer))
"""


def start_compile_process(**environment):
    command = [sys.executable, "-P", "-c", COMPILE_PROGRAM]
    environment = os.environ | {"PYTHONPATH": str(cache._PACKAGE.parent)} | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_concurrent_processes_compile_a_function_once():
    outputs = [
        process.communicate()[0]
        for process in [start_compile_process() for _ in range(3)]
    ]
    assert sorted(outputs) == ["-16.0 False\n", "-16.0 False\n", "-16.0 True\n"]


def test_numba_disable_jit_is_ignored():
    assert (
        start_compile_process(NUMBA_DISABLE_JIT="1").communicate()[0] == "-16.0 True\n"
    )


@pytest.mark.parametrize("is_zipped", [False, True])
def test_cache_works_from_zip_file_or_bytecode(is_zipped, tmp_path):
    root = tmp_path / "copy"
    ignore = shutil.ignore_patterns("__pycache__", cache.SHIPPED_DIRECTORY)
    shutil.copytree(cache._PACKAGE, root / "sklearn_gd", ignore=ignore)
    if is_zipped:
        root = shutil.make_archive(root, "zip", root)
    else:
        subprocess.run([sys.executable, "-m", "compileall", "-qb", root], check=True)
        for source in list(Path(root).rglob("*.py")):
            source.unlink()
    outputs = [
        start_compile_process(PYTHONPATH=str(root)).communicate()[0] for _ in range(2)
    ]
    assert outputs == ["-16.0 True\n", "-16.0 False\n"]


def test_precompile_ignores_portable_code(ship_code, monkeypatch):
    ship_code(("generic", ""))
    monkeypatch.setattr(numba_internals, "get_processor", lambda: ("host", ""))
    assert not needs_compilation()
    monkeypatch.setattr(cache.CodeCache, "accepts_portable", False)
    assert (needs_compilation(), needs_compilation()) == (True, False)
