"""The entry point: python -m benchmarks --help."""

import sys

from .harness.cli import main

sys.exit(main())
