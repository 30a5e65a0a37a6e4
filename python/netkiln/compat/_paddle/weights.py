"""The weights that paddle.vision publishes: their download, their check and their cache."""

import hashlib
import http.client
import os
import re
import shutil
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import IO

from netkiln._errors import Error

_HAPI = "https://paddle-hapi.bj.bcebos.com/models"
_CLAS = "https://paddle-imagenet-models-name.bj.bcebos.com/dygraph"
_MD5 = {
    "resnet18": "cf548f46534aa3560945be4b95cd11c4",
    "resnet34": "8d2275cf8706028345f78ac0e1d31969",
    "resnet50": "ca6f485ee1ab0492d38f323885b0ad80",
    "resnet101": "02f35f034ca3858e1e54d4036443c92d",
    "resnet152": "7ad16a2f1e7333859ff986138630fd7a",
    "resnext50_32x4d": "dc47483169be7d6f018fcbb7baf8775d",
    "resnext50_64x4d": "063d4b483e12b06388529450ad7576db",
    "resnext101_32x4d": "967b090039f9de2c8d06fe994fb9095f",
    "resnext101_64x4d": "98e04e7ca616a066699230d769d03008",
    "resnext152_32x4d": "18ff0beee21f2efc99c4b31786107121",
    "resnext152_64x4d": "77c4af00ca42c405fa7f841841959379",
    "wide_resnet50_2": "0282f804d73debdab289bd9fea3fa6dc",
    "wide_resnet101_2": "d4360a2d23657f059216f5d5a1a9ac93",
    "vgg16": "89bbffc0f87d260be9b8cdc169c991c4",
    "vgg19": "23b18bb13d8894f60f54e642be79a0dd",
}
# By the zoo's name: the address and the MD5 that Paddle 3.3 has.
PUBLISHED = {name: (f"{_HAPI}/{name}.pdparams", md5) for name, md5 in _MD5.items()} | {
    "alexnet": (f"{_CLAS}/AlexNet_pretrained.pdparams", "7f0f9f737132e02732d75a1459d98a43"),
    "mobilenet_v1": (f"{_HAPI}/mobilenetv1_1.0.pdparams", "3033ab1975b1670bef51545feb65fc45"),
    "mobilenet_v2": (f"{_HAPI}/mobilenet_v2_x1.0.pdparams", "0340af0a901346c8d46f4529882fb63d"),
}

_MIRROR = "KILN_PADDLE_MIRROR"
_LIST = "SHA256SUMS"
_SECONDS = 60  # of silence
_FAILURES = (OSError, ValueError, http.client.HTTPException)


def _open(address: str) -> IO[bytes]:
    if address.startswith(("http://", "https://", "file://")):
        response: IO[bytes] = urllib.request.urlopen(address, timeout=_SECONDS)
        return response
    return open(address, "rb")


def _listed_hash(mirror: str, name: str) -> str:
    address = f"{mirror}/{_LIST}"
    try:
        with _open(address) as file:
            text = file.read(1 << 24).decode(errors="replace")
    except _FAILURES as error:
        raise Error(f"{_MIRROR}: cannot read {address}: {error}", "download") from None
    line = re.search(rf"^([0-9a-fA-F]{{64}}) [ *](\./)?{re.escape(name)}\r?$", text, re.MULTILINE)
    if not line:
        raise Error(f"{_MIRROR}: {address} does not list {name}", "download")
    return line[1].lower()


def _hash_of(path: Path, algorithm: str) -> str:
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def _cache() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KILN_PADDLE_CACHE") or shared / "netkiln" / "paddle").absolute()


def _download(address: str, path: Path, algorithm: str, wanted: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with _open(address) as source, open(partial, "wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
        found = _hash_of(partial, algorithm)
        if found != wanted:
            raise Error(
                f"{address} has the {algorithm} {found}, and should have {wanted}", "download"
            )
        partial.replace(path)


def fetch(network: str) -> Path:
    """The cached file, checked on each use. Its name holds its hash, so that a mirror's weights
    are never taken for the publisher's."""
    address, wanted = PUBLISHED[network]
    name, algorithm = address.rpartition("/")[2], "md5"
    if mirror := os.environ.get(_MIRROR, "").rstrip("/"):
        address, algorithm, wanted = f"{mirror}/{name}", "sha256", _listed_hash(mirror, name)
    path = _cache() / f"{wanted}-{name}"
    try:
        if not path.is_file() or _hash_of(path, algorithm) != wanted:
            print(f"netkiln: downloading {address}", file=sys.stderr)
            _download(address, path, algorithm, wanted)
    except _FAILURES as error:
        advice = "" if mirror else f"; on a closed network, set {_MIRROR}"
        raise Error(f"cannot download {address} to {path}: {error}{advice}", "download") from None
    return path
