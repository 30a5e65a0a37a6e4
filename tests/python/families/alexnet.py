"""AlexNet."""

from zoo_cases import Case

CASES = [
    # The last pool gives 7x4, so the adaptive one both shrinks and grows.
    Case("torchvision", "alexnet", shape=(2, 3, 270, 161)),
    Case("paddle", "alexnet", shape=(2, 3, 224, 251)),
    # The first convolution's padding is uneven for the height, and even for the width.
    Case("mindspore", "alexnet", shape=(2, 3, 224, 227)),
]


def build(case):
    if case.origin == "torchvision":
        import torchvision

        return torchvision.models.alexnet(num_classes=case.classes)
    if case.origin == "paddle":
        from paddle.vision import models

        return models.alexnet(num_classes=case.classes)
    from definitions.mindspore_classic import AlexNet

    return AlexNet(case.classes)
