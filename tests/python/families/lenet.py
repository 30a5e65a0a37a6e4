"""LeNet-5."""

from zoo_cases import Case

CASES = [
    Case("mindspore", "lenet5", shape=(2, 1, 32, 32)),
    Case("mindspore", "lenet5", {"in_channels": 3}, classes=7, shape=(2, 3, 32, 32)),
    Case("paddle", "lenet5", shape=(2, 1, 28, 28)),
]


def build(case):
    if case.origin == "paddle":
        from paddle.vision import models

        return models.LeNet(num_classes=case.classes)
    from definitions.mindspore_classic import LeNet5

    return LeNet5(case.classes, case.shape[1])
