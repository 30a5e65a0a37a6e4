"""Pictures through `netkiln run` on a model that returns its input, against Pillow."""

import json
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pictures
import pytest
from onnx import TensorProto, helper
from pictures import chunk, decode, encode, exif, noise, patched, png_file, png_of, with_app1
from PIL import Image, ImageChops, ImageOps

ROOT = Path(__file__).resolve().parents[2]
FITS = ["cover", "stretch", "contain"]
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def recipe(crop, box=None, fit="stretch", interpolation="bicubic", color="RGB"):
    """The model's metadata. Sizes are (width, height), as in Pillow."""
    width, height = box or crop
    channels = 3 if color == "RGB" else 1
    return {
        "version": 1,
        "color": color,
        "resize": {"height": height, "width": width, "fit": fit, "interpolation": interpolation},
        "center_crop": {"height": crop[1], "width": crop[0]},
        "divide_by": 255,
        "mean": [0.485, 0.456, 0.406][:channels],
        "std": [0.229, 0.224, 0.225][:channels],
        "layout": "NCHW",
    }


def resized_size(size, resize):
    box = resize["width"], resize["height"]
    if resize["fit"] == "stretch":
        return box
    if resize["fit"] == "cover" and box[0] == box[1]:
        return tuple(int(box[0] * side / min(size)) for side in size)
    ratio = (min if resize["fit"] == "cover" else max)(size[0] / box[0], size[1] / box[1])
    return tuple(max(1, round(side / ratio)) for side in size)


def with_pillow(image, steps):
    """docs/images.md, step by step. tests/interop holds the same steps to timm itself."""
    resize, crop = steps["resize"], (steps["center_crop"]["width"], steps["center_crop"]["height"])
    image = ImageOps.exif_transpose(image)
    image.info.pop("transparency", None)
    image = image.convert("RGB" if steps["color"] == "RGB" else "L")
    image = image.resize(resized_size(image.size, resize), FILTERS[resize["interpolation"]])
    fill = tuple(round(255 * mean) for mean in steps["mean"]) if resize["fit"] == "contain" else 0
    canvas = Image.new(image.mode, crop, fill)
    margins = [wanted - side for wanted, side in zip(crop, image.size, strict=True)]
    canvas.paste(image, [margin // 2 if margin > 0 else round(margin / 2) for margin in margins])
    values = np.atleast_3d(canvas).astype(np.float32) / np.float32(255)
    values = (values - np.float32(steps["mean"])) / np.float32(steps["std"])
    return values.transpose(2, 0, 1)[None]


class Reader:
    """Has the command prepare a picture."""

    def __init__(self, netkiln, folder):
        self.netkiln = netkiln
        self.model = folder / "identity.onnx"
        self.picture = folder / "picture"  # no extension: the content decides
        self.output = folder / "out.npz"

    def run(self, data, steps, expect):
        crop = steps["center_crop"]
        shape = [1, 1 if steps["color"] == "gray" else 3, crop["height"], crop["width"]]
        ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy"]
        graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "same", *ports)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        helper.set_model_props(model, {"netkiln.preprocess": json.dumps(steps)})
        onnx.save(model, self.model)
        self.picture.write_bytes(data)
        self.output.unlink(missing_ok=True)
        return self.netkiln("run", self.model, self.picture, "-o", self.output, expect=expect)

    def matches(self, data, steps=None, image=None):
        """The tensor is exactly Pillow's for `image`, by default its own reading of the file."""
        image = image or decode(data)
        steps = steps or recipe(ImageOps.exif_transpose(image).size)
        result = self.run(data, steps, expect=0)
        assert not re.search("libpng|corrupt|warning", result.stderr, re.IGNORECASE)
        with np.load(self.output) as outputs:
            expected, case = with_pillow(image, steps), f"{image.size} {steps}"
            np.testing.assert_array_equal(outputs["y"], expected, case, strict=True)

    def refuses(self, data, cause):
        message = self.run(data, recipe((8, 8)), expect=1).stderr
        assert cause in message
        assert str(self.picture) in message
        assert len(message.splitlines()) == 1
        assert not self.output.exists()


@pytest.fixture
def reader(netkiln, tmp_path):
    return Reader(netkiln, tmp_path)


def test_the_documented_metadata_prepares_the_shipped_cat(reader):
    example = re.search(r"```json\n(.*?)```", (ROOT / "docs/images.md").read_text(), re.DOTALL)
    reader.matches((ROOT / "examples/cat.jpg").read_bytes(), json.loads(example[1]))


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("fit", FITS)
def test_seeded_sizes(reader, fit, interpolation):
    random = np.random.default_rng([FITS.index(fit), len(interpolation)])
    for case in range(40):
        size, box = np.exp(random.uniform(0, [[6, 6], [4.5, 4.5]])).astype(int).tolist()
        if case % 2:
            box[1] = box[0]
        crop = [max(1, side + int(random.integers(-9, 4))) for side in box]
        image = noise(*size, "L" if case % 5 == 0 else "RGB", seed=case)
        data = encode(image, exif=exif(int(random.integers(1, 9))))
        color = "gray" if case % 3 == 0 else "RGB"
        reader.matches(data, recipe(crop, box, fit, interpolation, color))


@pytest.mark.parametrize("size", [(40, 70), (40, 71), (30, 50), (30, 51), (64, 50), (1, 1)])
def test_either_side_of_the_choice_of_first_pass(reader, size):
    reader.matches(encode(noise(*size)), recipe((30, 50)))


@pytest.mark.parametrize("margin", range(-3, 8))
def test_crop_offsets_and_padding(reader, margin):
    reader.matches(encode(noise(20, 20)), recipe((20 - margin, 20 - margin), (20, 20)))


@pytest.mark.parametrize("size", [(1_000_000, 1), (1, 1_000_000)])
def test_a_sliver_is_resized_only_under_the_crop(reader, size):
    """Whole, the resized picture would be 256 x 256,000,000. Its middle is that of a short one."""
    image = noise(*size, "L")
    middle = image.crop((499_992, 0, 500_008, 1) if size[1] == 1 else (0, 499_992, 1, 500_008))
    reader.matches(encode(image), recipe((224, 224), (256, 256), "cover"), middle)


@pytest.mark.parametrize("fit", ["stretch", "contain"])
@pytest.mark.parametrize("size", [(50_000, 2), (2, 50_000)])
def test_a_sliver_shrinks(reader, size, fit):
    reader.matches(encode(noise(*size)), recipe((16, 16), fit=fit))


PNG_KINDS = [
    *[(pictures.GREY, depth) for depth in (1, 2, 4, 8, 16)],
    *[(pictures.PALETTE, depth) for depth in (1, 2, 4, 8)],
    *[(kind, d) for kind in (pictures.RGB, pictures.GREY_ALPHA, pictures.RGBA) for d in (8, 16)],
]


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("colour", "depth"), PNG_KINDS)
def test_every_kind_of_png(reader, colour, depth, interlaced):
    random = np.random.default_rng([colour, depth])
    samples = random.integers(0, 2**depth, (11, 13, pictures.PNG_CHANNELS[colour]))
    ahead = chunk(b"gAMA", struct.pack(">I", 100_000))
    variants = [ahead]
    if colour == pictures.PALETTE:
        ahead += chunk(b"PLTE", random.bytes(3 * 2**depth))
        variants = [ahead, ahead + chunk(b"tRNS", b"\0\x80")]
    elif colour in (pictures.GREY, pictures.RGB):
        variants.append(ahead + chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes()))
    for before in variants:
        data = png_of(samples, depth, colour, interlaced, before)
        image = decode(data)
        if (colour, depth) == (pictures.GREY, 16):  # Pillow would clip these at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        reader.matches(data, image=image)


JPEG_OPTIONS = [
    {"subsampling": "4:4:4"},
    {"subsampling": "4:2:2"},
    {"subsampling": "4:2:0", "quality": 30},
    {"progressive": True},
    {"restart_marker_blocks": 2},
]


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_every_kind_of_jpeg(reader, mode, options):
    data = encode(noise(45, 37, mode), "JPEG", **options)
    reader.matches(data)
    reader.matches(data, recipe((45, 37), color="gray"))


def test_jpeg_stored_as_rgb(reader):
    reader.matches(encode(noise(45, 37), "JPEG", keep_rgb=True))


def test_ycck(reader):
    cmyk = encode(noise(45, 37, "CMYK"), "JPEG")
    ycck = patched(cmyk, cmyk.index(b"Adobe") + 11, b"\2")
    assert decode(ycck).info["adobe_transform"] == 2
    reader.matches(ycck)


def test_cmyk_without_adobes_marker_is_not_inverted(reader):
    adobe = encode(noise(45, 37, "CMYK"), "JPEG")
    start = adobe.index(b"Adobe") - 4
    reader.matches(adobe[:start] + adobe[start + 16 :], image=ImageChops.invert(decode(adobe)))


@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(reader, orientation):
    """0 and 9 are not orientations, and leave the picture as it is."""
    image = noise(41, 30)
    jpeg = encode(image, "JPEG")
    for order in "<>":
        block = exif(orientation, order)
        tagged = with_app1(with_app1(jpeg, b"Exif\0\0" + block), b"another use of APP1")
        place = {"before" if order == "<" else "after": chunk(b"eXIf", block)}
        for data in tagged, png_of(np.asarray(image), 8, pictures.RGB, **place):
            assert decode(data).getexif()[0x112] == orientation
            reader.matches(data, recipe((15, 14), (18, 18), "cover"))


def test_jpeg_quirks_that_lose_no_pixels(reader):
    jpeg = encode(noise(45, 37), "JPEG")
    tables, scan = jpeg.index(b"\xff\xdb"), jpeg.index(b"\xff\xda")
    for data in [
        jpeg + b"a video follows",
        jpeg[:tables] + b"bytes between two segments" + jpeg[tables:],
        jpeg[:-2] + bytes(500) + jpeg[-2:],
        patched(jpeg, jpeg.index(b"JFIF") + 5, b"\2"),
        patched(jpeg, scan + 12, b"\0"),  # the last coefficient of the scan, which must be 63
        with_app1(jpeg, b"Exif\0\0II*\0\xff\xff\xff\xff"),
    ]:
        reader.matches(data, image=decode(jpeg))


def test_png_quirks_that_lose_no_pixels(reader):
    rows = b"\0\1\2\0\3\4"
    pixels = chunk(b"IDAT", zlib.compress(rows))
    image = Image.frombytes("L", (2, 2), b"\1\2\3\4")
    for chunks in [
        chunk(b"iCCP", b"profile\0\0not deflate") + pixels,
        chunk(b"tRNS", b"of the wrong length") + pixels,
        chunk(b"IDAT", zlib.compress(rows + b"\0\5\6")),
        chunk(b"IDAT", zlib.compress(rows) + b"surplus"),
        b"".join(chunk(b"IDAT", bytes([byte])) for byte in zlib.compress(rows)),
    ]:
        reader.matches(png_file(2, 2, 8, pictures.GREY, chunks) + b"trailer", image=image)


@pytest.mark.parametrize(("kind", "progressive"), [("JPEG", False), ("JPEG", True), ("PNG", False)])
def test_truncated(reader, kind, progressive):
    data = encode(noise(45, 37), kind, progressive=progressive)
    for size in 20, len(data) // 2, len(data) - 1:
        reader.refuses(data[:size], f"the {kind} is truncated")


def test_damaged_jpeg(reader):
    jpeg = encode(noise(64, 64), "JPEG")
    middle = len(jpeg) // 2
    reader.refuses(jpeg[:middle] + jpeg[-2:], "the JPEG is damaged")
    reader.refuses(jpeg[:middle] + jpeg[middle + 500 :], "the JPEG is damaged")
    reader.refuses(jpeg[:-2] + b"left over " * 20 + jpeg[-2:], "the JPEG is damaged")


def test_damaged_png(reader):
    png = encode(noise(16, 16), exif=exif(6))
    reader.refuses(patched(png, len(png) // 2, b"oops"), "the PNG is damaged")
    reader.refuses(patched(png, png.index(b"eXIf") + 4, b"oops"), "the PNG is damaged")
    reader.refuses(png.replace(b"\r\n", b"\n"), "line ends")
    stream = zlib.compress(bytes(6))
    for chunks in [
        chunk(b"IDAT", zlib.compress(bytes(3))),
        chunk(b"IDAT", stream[:-4]) + chunk(b"IDAT", b"oops"),
        b"",
    ]:
        reader.refuses(png_file(2, 2, 8, pictures.GREY, chunks), "the PNG is damaged")


def test_limits(reader):
    for width, height in (16385, 16384), (1_000_001, 1), (2**31 - 1, 2**31 - 1):
        data = png_file(width, height, 8, pictures.RGB, chunk(b"IDAT", zlib.compress(b"")))
        reader.refuses(data, f"is {width}x{height}, and the limit is 268435456 pixels")
    jpeg = encode(noise(8, 8), "JPEG")
    frame = jpeg.index(b"\xff\xc0")
    reader.refuses(patched(jpeg, frame + 5, struct.pack(">HH", 60000, 50000)), "is 50000x60000")
    reader.refuses(patched(jpeg, frame + 4, b"\x0c"), "this kind of JPEG")  # 12 bits


@pytest.mark.parametrize("kind", ["GIF", "WebP", "BMP", "TIFF"])
def test_other_formats_are_named(reader, kind):
    reader.refuses(encode(noise(8, 8), kind), f"is {kind}, which netkiln does not read")


@pytest.mark.parametrize(("brand", "name"), [(b"heic", "HEIC"), (b"avif", "AVIF")])
def test_phone_formats_are_named(reader, brand, name):
    reader.refuses(b"\0\0\0\x18ftyp" + brand + b"\0\0\0\0mif1" + brand, f"is {name}")


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 2}, "version 2"), ({"std": [1, 0, 1]}, "`std`")]
)
def test_bad_metadata_is_never_guessed_at(reader, change, cause):
    message = reader.run(encode(noise(8, 8)), recipe((8, 8)) | change, expect=1).stderr
    assert "netkiln.preprocess" in message
    assert cause in message
