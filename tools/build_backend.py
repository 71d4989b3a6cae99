"""The setuptools back end, with the package's own requirements for building a wheel.

A wheel's code is compiled by running the package. An editable install compiles nothing.
"""

import tomllib
from pathlib import Path

from setuptools.build_meta import *  # noqa: F403


def get_requires_for_build_wheel(config_settings=None):
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    return [each for each in project["dependencies"] if not each.startswith("cvxopt")]
