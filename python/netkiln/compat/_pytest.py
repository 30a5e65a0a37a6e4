"""The hooks of `pytest -p netkiln.compat`. No entry point names them, so only -p loads them."""

from typing import Any

from netkiln.compat import _options
from netkiln.compat._importing import install, uninstall

# MindSpore's own tests carry these, which --strict-markers would refuse.
_MARKERS = (
    *("level0", "level1", "level2", "env_onecard", "env_single", "platform_x86_cpu"),
    *("platform_x86_gpu_training", "platform_x86_ascend_training", "platform_arm_ascend_training"),
)


def pytest_addoption(parser: Any) -> None:
    _options.declare(parser.getgroup("netkiln.compat").addoption)


def pytest_load_initial_conftests(early_config: Any) -> None:
    """A conftest.py may import a framework, and is loaded before pytest is configured."""
    install()


def pytest_configure(config: Any) -> None:
    install(**_options.keywords(config.option))
    config.add_cleanup(uninstall)
    for marker in _MARKERS:
        config.addinivalue_line("markers", f"{marker}: used by MindSpore's test suite")
