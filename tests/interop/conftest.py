"""torch is loaded first: conda-forge's build needs its own libstdc++, and cannot have it once
ONNX Runtime has loaded the system's older one."""

import contextlib

with contextlib.suppress(ModuleNotFoundError):
    import torch  # noqa: F401
