"""VGG, AlexNet and LeNet-5 in MindSpore, with the names and arithmetic of its model zoo's."""

from mindspore import nn, ops

VGG_STAGES = {
    "vgg11": (1, 1, 2, 2, 2),
    "vgg13": (2, 2, 2, 2, 2),
    "vgg16": (2, 2, 3, 3, 3),
    "vgg19": (2, 2, 4, 4, 4),
}


def dense(inputs, outputs):
    """Zeros are the quickest to make, and are replaced."""
    return nn.Dense(inputs, outputs, weight_init="zeros")


class Vgg(nn.Cell):
    def __init__(self, name, classes, has_norm, has_bias, image_size):
        super().__init__()
        body, depth = [], 3
        for width, count in zip((64, 128, 256, 512, 512), VGG_STAGES[name], strict=True):
            for _ in range(count):
                body.append(nn.Conv2d(depth, width, 3, has_bias=has_bias))
                if has_norm:
                    body.append(nn.BatchNorm2d(width))
                body.append(nn.ReLU())
                depth = width
            body.append(nn.MaxPool2d(2, 2))
        self.layers = nn.SequentialCell(body)
        head = []
        for inputs in (depth * (image_size // 32) ** 2, 4096):
            head += [dense(inputs, 4096), nn.ReLU(), nn.Dropout(p=0.5)]
        self.classifier = nn.SequentialCell([*head, dense(4096, classes)])

    def construct(self, x):
        return self.classifier(ops.flatten(self.layers(x)))


class ThreeDense(nn.Cell):
    def add_head(self, *widths):
        self.fc1, self.fc2, self.fc3 = (dense(*widths[i : i + 2]) for i in range(3))

    def classify(self, x):
        return self.fc3(ops.relu(self.fc2(ops.relu(self.fc1(ops.flatten(x))))))


class AlexNet(ThreeDense):
    """Takes NCHW images that are already normalised. Its convolutions pad as "same"."""

    def __init__(self, classes):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 11, stride=4, has_bias=True)
        self.conv2 = nn.Conv2d(64, 128, 5, has_bias=True)
        self.conv3 = nn.Conv2d(128, 192, 3, has_bias=True)
        self.conv4 = nn.Conv2d(192, 256, 3, has_bias=True)
        self.conv5 = nn.Conv2d(256, 256, 3, has_bias=True)
        self.pool = nn.MaxPool2d(3, 2)
        self.add_head(9216, 4096, 4096, classes)

    def construct(self, x):
        for conv in (self.conv1, self.conv2):
            x = self.pool(ops.relu(conv(x)))
        for conv in (self.conv3, self.conv4, self.conv5):
            x = ops.relu(conv(x))
        return self.classify(self.pool(x))


class LeNet5(ThreeDense):
    def __init__(self, classes, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, 6, 5, pad_mode="valid")
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid")
        self.pool = nn.MaxPool2d(2, 2)
        self.add_head(400, 120, 84, classes)

    def construct(self, x):
        for conv in (self.conv1, self.conv2):
            x = self.pool(ops.relu(conv(x)))
        return self.classify(x)
