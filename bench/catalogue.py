"""Models that other tools exported, which both tests/interop and the benchmark run."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Shape = tuple[int, ...]

ROOT = Path(__file__).resolve().parents[1]
LEGACY, DYNAMO, DOWNLOAD, SAMPLE = "legacy", "dynamo", "download", "sample"
TEXT_VOCABULARY = 30522


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    # The benchmark times the first. A dimension in which they differ is exported as dynamic.
    shapes: tuple[Shape, ...]
    origins: tuple[str, ...] = (LEGACY, DYNAMO)
    repository: str | None = None  # on the hub; the others are torchvision's, with seeded weights
    # A pixel p, of 0 to 255, is fed as (p - mean) / deviation.
    mean: float = 115
    deviation: float = 58
    input: str = "pixel_values"
    dtype: str = "float32"

    @property
    def tolerance(self) -> float:
        return 1e-2 if self.dtype == "float16" else 1e-4


def sample(name: str, title: str, input_name: str, *shapes: Shape, **rest: Any) -> Model:
    return Model(name, title, shapes, (SAMPLE,), input=input_name, **rest)


USUAL = (1, 3, 224, 224)
ANY_SIZE = (USUAL, (2, 3, 160, 192))
ANY_BATCH = (USUAL, (2, 3, 224, 224))
MODELS = [
    Model("mobilenet_v3_large", "MobileNetV3", ANY_SIZE),
    Model("efficientnet_b0", "EfficientNet-B0", ANY_SIZE),
    Model("convnext_tiny", "ConvNeXt-Tiny", ANY_SIZE),
    # Python decides from the size whether Swin shifts its windows, and what SSDLite's anchors are.
    Model("swin_t", "Swin-T", ANY_BATCH),
    Model("ssdlite320_mobilenet_v3_large", "SSDLite", ((1, 3, 320, 320), (2, 3, 320, 320))),
    Model("deeplabv3_mobilenet_v3_large", "DeepLabV3", ((1, 3, 520, 520), (2, 3, 385, 449))),
    Model("dinov2", "DINOv2-small", (USUAL, (2, 3, 154, 196)), repository="facebook/dinov2-small"),
    Model("vit", "ViT-B/16", ANY_BATCH, repository="google/vit-base-patch16-224"),
    Model(
        "detr", "DETR", ((1, 3, 480, 640), (2, 3, 200, 264)), repository="facebook/detr-resnet-50"
    ),
    Model("minilm", "MiniLM-L6", ((1, 128), (3, 17)), (DOWNLOAD,), "Xenova/all-MiniLM-L6-v2"),
    sample("mnist_cntk", "MNIST", "Input3", (1, 1, 28, 28), mean=0, deviation=255),
    sample("squeezenet_fp16", "SqueezeNet, fp16", "data_0", USUAL, deviation=1, dtype="float16"),
    sample("ultraface_slim320", "Ultra-Light", "input", (1, 3, 240, 320), mean=127, deviation=128),
    # ONNX Runtime's sigmoid is off by 1e-7, so each of its scales must see a score well over 1e-3.
    sample(
        "yunet_n_dynamic", "YuNet", "input", (1, 3, 320, 320), (2, 3, 288, 224), mean=0, deviation=1
    ),
    sample("ppocr_cls", "PP-OCR direction", "x", (1, 3, 48, 192), (3, 3, 32, 100), deviation=128),
]


@dataclass(frozen=True)
class File:
    model: Model
    origin: str

    @property
    def name(self) -> str:
        return self.model.name + (f"-{self.origin}" if self.origin in (LEGACY, DYNAMO) else "")

    def path(self, build: Path) -> Path:
        return (samples_folder() if self.origin == SAMPLE else cache(build)) / f"{self.name}.onnx"


FILES = {file.name: file for file in (File(m, origin) for m in MODELS for origin in m.origins)}


def cache(build: Path) -> Path:
    return Path(os.environ.get("KILN_MODELS") or build / "exported-models").resolve()


def samples_folder() -> Path:
    return Path(os.environ.get("KILN_SAMPLES") or ROOT.parent / "shared" / "samples").resolve()


def pictures(model: Model, shape: Shape) -> NDArray[Any]:
    """A photograph, since on noise a trained detector's scores are all rounding error."""
    from PIL import Image

    batch, channels, height, width = shape
    with Image.open(ROOT / "examples/cat.jpg") as photo:
        whole = photo.convert("RGB" if channels == 3 else "L")
    # Each row of a batch is a closer view, so that rows cannot be confused.
    boxes = [(whole.width * i / 9, whole.height * i / 9, *whole.size) for i in range(batch)]
    rows = [np.atleast_3d(np.asarray(whole.resize((width, height), box=box))) for box in boxes]
    pixels = np.stack(rows).transpose(0, 3, 1, 2).astype(np.float32)
    return np.ascontiguousarray((pixels - model.mean) / model.deviation, model.dtype)


def sentences(shape: Shape) -> Feeds:
    """Each row has more padding than the one before."""
    rows, columns = np.indices(shape, np.int64)
    mask = (columns < shape[1] - 4 * rows).astype(np.int64)
    words = np.random.default_rng(0).integers(1000, TEXT_VOCABULARY, shape)
    return {"input_ids": words * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


def feeds(model: Model, shape: Shape) -> Feeds:
    return sentences(shape) if len(shape) == 2 else {model.input: pictures(model, shape)}
