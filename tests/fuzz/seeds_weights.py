"""Writes the first inputs of the fuzz targets for tensors and pictures into FOLDER/NAME/.

They are the files of the other tests, whole and as the listings that the targets pack.
"""

import collections
import hashlib
import json
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pictures
import safetensors.numpy
import test_framework_files as frameworks
import test_images
import torch_bytes
from saved_files import FOLDER, GRID
from test_weight_files import npy_bytes, zip_bytes
from weight_files import DTYPES, seeded_arrays

ROOT = Path(__file__).resolve().parents[2]
NETKILN = ROOT / os.environ.get("KILN_BUILD", "build") / "netkiln"
MARK = b"\n--side file--\n"  # FUZZ_SIDE_MARK
ARRAYS = seeded_arrays(*DTYPES.values()) | {
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.float32),
    "module.conv1.weight": np.zeros((2, 3, 1, 1), np.float32),
    "fortran": np.asfortranarray(GRID.astype(">i2")),
    "turned": GRID.astype("u1").transpose(1, 2, 0),
}


def listing(members):
    return b"".join(MARK + name.encode() + b"\n" + data for name, data in members.items())


def whole_network():
    """Strides of 0 let a few kilobytes hold every weight of a network that netkiln recognises."""
    command = [NETKILN, "inspect", "zoo:mobilenet_v1", "--set=width=0.25", "--set=classes=2"]
    report = json.loads(
        subprocess.run([*command, "--json"], capture_output=True, check=True).stdout
    )
    one = torch_bytes.storage(1)
    shapes = {item["name"]: item["shape"] for item in report["tensors"]}
    return {
        f"module.{name}": torch_bytes.tensor(one, shape, [0] * len(shape))
        for name, shape in shapes.items()
    }


def torch_objects():
    """The wrappers and element types that the committed files lack."""
    floats = torch_bytes.storage(6)
    plain = torch_bytes.tensor(floats, (2, 3))
    arguments = plain[plain.index(b"(") : -1]
    third = torch_bytes.tensor(
        torch_bytes.storage(24, "Untyped"), (3,), None, 1, b"_rebuild_tensor_v3"
    )
    attributes = torch_bytes.value("_parameters") + b"}U\x01w" + plain + b"sU\x08_modules}"
    attributes += b"U\x08_buffers}U\x01b" + plain + b"sU\x1b_non_persistent_buffers_set]U\x01ba"
    return [
        b"ctorch._utils\n_rebuild_parameter\n(" + plain + b"\x88}tR",
        b"ctorch.autograd.variable\nVariable\n)R(" + plain + b"tb",
        b"ctorch._utils\n_rebuild_device_tensor_from_cpu_tensor\n(" + plain + b"tR",
        b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_tensor_v2\nN"
        + arguments
        + b"}tR",
        third[:-2] + b"ctorch\nuint16\ntR",
        torch_bytes.tensor(torch_bytes.storage(24, "Bool"), (4, 5), (1, 4)),
        torch_bytes.tensor(floats[:-2] + b"(U\x011K\x01K\x04ttQ", (2, 2)),
        b"ctorch.nn\nLinear\n)\x81}(" + attributes + b"ub",
        b"ccollections\nOrderedDict\n](](U\x01w" + plain + b"ee\x85R",
    ]


def pickles():
    for protocol in frameworks.PROTOCOLS:
        for name in "float32", "bool", "empty", "fortran", "turned":
            yield pickle.dumps({name: ARRAYS[name]}, protocol)
        shared = collections.OrderedDict(w=np.arange(200, dtype="u1") + 56)
        nested = {"a": shared, 7: [shared, 1.5, ("name", GRID[0, 0])], "层": {1, 1 << 70}}
        nested |= {"object": frameworks.Holder(w=shared), "table": frameworks.Table(w=shared)}
        yield pickle.dumps(nested | {"cycle": nested}, protocol)
    yield torch_bytes.legacy(whole_network(), np.float32([1]))
    for item in torch_objects():
        yield torch_bytes.legacy({"w": item}, np.arange(6, dtype=np.float32))
    with tarfile.open(FOLDER / "torch_tar.pth") as archive:
        yield listing({member.name: archive.extractfile(member).read() for member in archive})


def zips():
    with zipfile.ZipFile(FOLDER / "torch_zip.pth") as archive:
        torch = {name: archive.read(name) for name in archive.namelist()}
    contents = [torch, {f"{name}.npy": npy_bytes(ARRAYS[name]) for name in ("bool", "fortran")}]
    for order, item in zip([b"little", b"big"] * 5, torch_objects(), strict=False):
        pickled = torch_bytes.state_dict({"w": item})
        contents.append({"a/data.pkl": pickled, "a/byteorder": order, "a/data/0": bytes(range(24))})
    yield from map(listing, contents)
    for members in contents[:3]:
        yield zip_bytes(members)
        yield zip_bytes(members, zipfile.ZIP_DEFLATED)
        with mock.patch.multiple(zipfile, ZIP64_LIMIT=10, ZIP_FILECOUNT_LIMIT=1):
            yield zip_bytes(members)


def safetensors_files():
    for names in [[name] for name in DTYPES.values()] + [
        ["scalar", "empty", "module.conv1.weight"]
    ]:
        data = safetensors.numpy.save({name: ARRAYS[name] for name in names}, {"format": "pt"})
        end = 8 + int.from_bytes(data[:8], "little")
        index = {"metadata": {"total_size": 1}, "weight_map": dict.fromkeys(names, "shard")}
        yield from (data, data[8:end] + MARK + data[end:], json.dumps(index).encode() + MARK + data)


def npy_files():
    for array in ARRAYS.values():
        yield from (npy_bytes(array, version=(major, 0)) for major in (1, 3))
        header, _, elements = npy_bytes(array)[10:].partition(b"\n")
        yield header.strip() + MARK + elements


def preprocessing():
    picture = pictures.noise(9, 6)
    jpeg, block = pictures.encode(picture, "JPEG", optimize=True), b"Exif\0\0" + pictures.exif(6)
    sides = [pictures.exif(8, ">"), block, pictures.with_app1(jpeg, block)]
    sides += [pictures.encode(picture, "JPEG", progressive=True, exif=block)]
    sides += [pictures.encode(picture.convert("CMYK"), "JPEG", optimize=True)]
    sides += [
        pictures.encode(picture.convert(mode), exif=pictures.exif(3)) for mode in ("L", "RGB")
    ]
    recipe = test_images.recipe((5, 4))
    stated = ["size=4x5", "resize=7", "fit=contain", "interpolation=bicubic", "color=bgr"]
    stated += ["range=255", "mean=1,2,3", "std=58.4"]
    timm = {"input_size": [3, 4, 6], "crop_pct": 0.9, "crop_mode": "border", "std": [0.5]}
    grey = recipe | {"color": "gray", "mean": [0.5], "std": [0.5], "crop_pct": 0.9}
    documents = [
        recipe,
        grey | {"input": [1, 1, 7, 9]},
        grey | {"settings": ["color=rgb"], "input": [1, -1, -1, -1]},
        timm | {"interpolation": "bilinear", "mean": [0.1, 0.2, 0.3]},
        {"settings": stated, "input": [1, 3, -1, -1]},
        {"settings": ["mean=0", "std=1"], "input": [-1, 5, 4, 3]},
    ]
    return [json.dumps(document).encode() + MARK + side for document in documents for side in sides]


def main(folder):
    seeds = {
        "pickle": list(pickles()),
        "zip": list(zips()),
        "safetensors": list(safetensors_files()),
        "npy": list(npy_files()),
        "ckpt": [],
        "preprocess": preprocessing(),
    }
    committed = [path.read_bytes() for path in FOLDER.iterdir()]
    for data in committed + [data for _, data in frameworks.REFUSALS]:
        seeds["zip" if data[:2] == b"PK" else "ckpt" if data[0] == 10 else "pickle"].append(data)
    for target, inputs in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for data in inputs:
            (folder / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
