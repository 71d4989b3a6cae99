"""Compile the package's functions while a wheel is built, and ship the machine code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py


class BuildAndCompile(build_py):
    def run(self):
        super().run()
        if self.editable_mode:
            return
        output_directory = Path(self.build_lib, "sklearn_gd", "_compiled").resolve()
        shutil.rmtree(output_directory, ignore_errors=True)
        command = ["-m", "sklearn_gd.precompile", "--output", output_directory]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.run(
            [sys.executable, *command], cwd=self.build_lib, env=environment
        )
        if process.returncode:
            self.warn("Compiling failed, so the package will compile on first use.")


class BinaryDistribution(Distribution):
    """Tags the wheel with this platform and this version of Python."""

    def has_ext_modules(self):
        return True


setup(cmdclass={"build_py": BuildAndCompile}, distclass=BinaryDistribution)
