"""torch is loaded first: conda-forge's build needs its own libstdc++, and cannot have it once
ONNX Runtime has loaded the system's older one."""

import contextlib
import sys

import pytest

with contextlib.suppress(ModuleNotFoundError):
    import torch  # noqa: F401


@pytest.fixture(autouse=True)
def eager_mindspore():
    """Its mode is global, and an export leaves it in graph mode, where not every network runs."""
    if mindspore := sys.modules.get("mindspore"):
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
