"""What the user has asked of the facades, and what they ask of the machine."""

import argparse
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import netkiln
from netkiln._errors import Error
from netkiln._source import Path


@dataclasses.dataclass
class Options:
    allow_unloaded: bool = False
    verify: bool = True
    redirects: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    devices: dict[str, str] = dataclasses.field(default_factory=dict)  # wanted, and given
    context: dict[str, Any] = dataclasses.field(default_factory=dict)  # as the script has set it
    is_static: bool = False  # Paddle's mode


current = Options()


def _redirect(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW")
    return old, new


def declare(add: Callable[..., object]) -> None:
    """The flags of the command and of the pytest plug-in."""
    add(
        "--allow-unloaded",
        action="store_true",
        help="export parameters that still hold random initial values",
    )
    add("--no-verify", action="store_true", help="do not run an exported file beside its source")
    add(
        "--redirect",
        action="append",
        default=[],
        type=_redirect,
        metavar="OLD=NEW",
        help="load weights and models from the file or folder NEW where the script says OLD",
    )


def keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """What those flags mean to `install`."""
    given = {"allow_unloaded": flags.allow_unloaded, "verify": not flags.no_verify}
    return given | {"redirects": dict(flags.redirect)}


def redirected(path: Path) -> str:
    """The longest OLD that is the path, or a folder above it, decides."""
    given = os.path.abspath(path)
    pairs = [(os.path.abspath(old), new) for old, new in current.redirects.items()]
    for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
        if os.path.commonpath([old, given]) == old:
            return os.path.normpath(os.path.join(new, os.path.relpath(given, old)))
    return os.fspath(path)


def _why_not(device: str | None) -> str:
    if device is None:
        return "netkiln cannot run there"
    try:
        netkiln.set_context(device=device)
        netkiln.ops.relu(netkiln.Tensor([0.0]))
    except Error as error:
        return str(error)
    return ""


def use_device(wanted: str, device: str | None) -> None:
    """`wanted` is the script's word for `device`, which is None if netkiln has no such thing."""
    if wanted not in current.devices:
        reason = "" if device == "cpu" else _why_not(device)
        current.devices[wanted] = "cpu" if reason or not device else device
        if reason:
            netkiln.set_context(device="cpu")
            warnings.warn(f"using the CPU in place of {wanted}: {reason}", stacklevel=3)
    netkiln.set_context(device="cpu" if current.devices[wanted] == "cpu" else device)


def export_path(name: Path, suffix: str) -> str:
    """Both frameworks add the suffix, and make the folder."""
    path = os.fspath(name)
    if not os.path.basename(path):
        raise Error(f"{path!r} does not end in a file's name")
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return path if path.endswith(suffix) else path + suffix
