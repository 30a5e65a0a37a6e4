"""Runs scripts written for MindSpore or Paddle, with neither installed.

    python -m netkiln.compat script.py ARGS
    pytest -p netkiln.compat

Importing this package shadows nothing; `install` does.
"""

from netkiln.compat._importing import install, uninstall
from netkiln.compat._pytest import pytest_addoption as pytest_addoption
from netkiln.compat._pytest import pytest_configure as pytest_configure
from netkiln.compat._pytest import pytest_load_initial_conftests as pytest_load_initial_conftests

__all__ = ["install", "uninstall"]
