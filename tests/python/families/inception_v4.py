"""Inception-v4."""

from zoo_cases import Case

# An even and an odd side, large enough to leave a last map of 2 by 3.
SHAPE = (2, 3, 110, 139)
CASES = [Case(origin, "inception_v4", shape=SHAPE) for origin in ("timm", "mindspore")]


def build(case):
    if case.origin == "mindspore":
        from definitions.mindspore_inception_v4 import InceptionV4

        return InceptionV4(case.classes)
    import timm

    return timm.create_model(case.network, num_classes=case.classes)
