"""Seeded pictures, and the PNG and JPEG variants that Pillow reads but does not write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
PNG_CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
# Each pass of an interlaced PNG: first column, first row, column step, row step.
ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]


def noise(width, height, mode="RGB", seed=0):
    """Noise is a resize's hardest input: it overshoots, and no two neighbours agree."""
    size = width * height * Image.getmodebands(mode)
    return Image.frombytes(mode, (width, height), np.random.default_rng(seed).bytes(size))


def encode(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **({"compress_level": 0} | options))
    return stream.getvalue()


def decode(data):
    return Image.open(io.BytesIO(data))


def chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_file(width, height, depth, colour, chunks, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunks + chunk(b"IEND")


def png_row(samples, depth):
    bits = samples.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
    return b"\0" + np.packbits(bits).tobytes()


def png_of(samples, depth, colour, interlaced=False, before=b"", after=b""):
    """`samples` is height x width x channels; `before` and `after` surround the pixels' chunk."""
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [samples]
    rows = b"".join(png_row(row, depth) for part in passes if part.size for row in part)
    chunks = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return png_file(samples.shape[1], samples.shape[0], depth, colour, chunks, interlaced)


def exif(orientation, order="<"):
    """A TIFF block whose second entry is the orientation."""
    mark = b"II" if order == "<" else b"MM"
    entries = struct.pack(order + "HHII", 0x100, 4, 1, 7)
    entries += struct.pack(order + "HHIHH", 0x112, 3, 1, orientation, 0)
    return mark + struct.pack(order + "HIH", 42, 8, 2) + entries + bytes(4)


def with_app1(jpeg, payload):
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload + jpeg[2:]


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]
