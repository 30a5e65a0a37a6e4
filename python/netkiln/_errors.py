"""The package's exceptions."""

import sys
from pathlib import Path
from types import FrameType, TracebackType

_PACKAGE = str(Path(__file__).parent) + "/"


class Error(RuntimeError):
    """A failure in the library. `code` is its kiln_status in lower case, such as "io"."""

    def __init__(self, message: str, code: str = "argument") -> None:
        super().__init__(message)
        self.code = code


class CaptureError(Error):
    """Python that graph mode cannot turn into a graph. The message begins with FILE:LINE."""

    def __init__(self, message: str, code: str = "unsupported") -> None:
        super().__init__(message, code)


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith(_PACKAGE) and frame.f_globals.get("__name__") != "contextlib"


def user_line(traceback: TracebackType | None = None) -> str:
    """FILE:LINE of the innermost code outside this package, in `traceback` or else on the stack."""
    found = None
    while traceback:
        if _is_users(traceback.tb_frame):
            found = f"{traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    frame = sys._getframe()
    while frame.f_back and not _is_users(frame):
        frame = frame.f_back
    return found or f"{frame.f_code.co_filename}:{frame.f_lineno}"


def cannot_capture(reason: str) -> CaptureError:
    return CaptureError(f"{user_line()}: {reason}")
