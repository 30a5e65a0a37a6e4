"""paddle.vision.models."""

from collections.abc import Callable
from typing import Any

from netkiln._arrays import read_file
from netkiln._errors import Error
from netkiln.compat._paddle import weights
from netkiln.compat._paddle.network import Network


def _network(
    arch: str,
    pretrained: bool,
    width: float = 1.0,
    /,
    *,
    num_classes: int = 1000,
    with_pool: bool = True,
) -> Network:
    if num_classes <= 0 or not with_pool:
        raise Error(
            "netkiln.compat has only whole classifiers; for features, use netkiln.load with "
            "settings={'classes': 0}",
            "unsupported",
        )
    settings = {"classes": num_classes} | ({} if width == 1 else {"width": width})
    if not pretrained:
        return Network(arch, settings)
    if arch not in weights.PUBLISHED or width != 1:
        which = arch if width == 1 else f"{arch} at the scale {width}"
        raise Error(f"Paddle publishes no weights for {which}; pass pretrained=False", "weights")
    file = weights.fetch(arch)
    if num_classes == 1000:
        return Network(arch, settings, file)
    network = Network(arch, settings)
    network.set_state_dict(read_file(file))
    return network


def _plain(arch: str) -> Callable[..., Network]:
    def make(pretrained: bool = False, **kwargs: Any) -> Network:
        return _network(arch, pretrained, **kwargs)

    return make


def _vgg(arch: str) -> Callable[..., Network]:
    def make(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> Network:
        return _network(arch + "_bn" * batch_norm, pretrained, **kwargs)

    return make


def _mobilenet(arch: str) -> Callable[..., Network]:
    def make(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Network:
        return _network(arch, pretrained, scale, **kwargs)

    return make


def _untrained(arch: str, classes: int) -> Callable[..., Network]:
    def make(num_classes: int = classes) -> Network:
        return _network(arch, False, num_classes=num_classes)

    return make


def _untrained_mobilenet(arch: str) -> Callable[..., Network]:
    def make(scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> Network:
        return _network(arch, False, scale, num_classes=num_classes, with_pool=with_pool)

    return make


NAMES = {
    **{name: _plain(name) for name in weights.PUBLISHED if "res" in name or name == "alexnet"},
    **{name: _vgg(name) for name in ("vgg11", "vgg13", "vgg16", "vgg19")},
    **{name: _mobilenet(name) for name in ("mobilenet_v1", "mobilenet_v2")},
    "MobileNetV1": _untrained_mobilenet("mobilenet_v1"),
    "MobileNetV2": _untrained_mobilenet("mobilenet_v2"),
    "AlexNet": _untrained("alexnet", 1000),
    "LeNet": _untrained("lenet5", 10),
}
