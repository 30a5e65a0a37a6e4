"""The same few calls for each framework: build a network, fill it, run it and save it."""

import pytest


class Torch:
    suffix = ".pth"

    def __init__(self, torch):
        self.torch = torch

    def build(self, make):
        """Without storage, which spares initialising weights that are then replaced."""
        with self.torch.device("meta"):
            return make()

    def shapes(self, model):
        state = model.state_dict()
        return {name: tuple(state[name].shape) for name in state if "num_batches" not in name}

    def fill(self, model, weights):
        state = {name: self.torch.from_numpy(array) for name, array in weights.items()}
        counters = {name: self.torch.tensor(0) for name in model.state_dict().keys() - state.keys()}
        model.load_state_dict(state | counters, strict=True, assign=True)

    def forward(self, model, x):
        with self.torch.no_grad():
            return model.eval()(self.torch.from_numpy(x)).numpy()

    def save(self, model, path):
        self.torch.save(model.state_dict(), path)


class Paddle:
    suffix = ".pdparams"

    def __init__(self, paddle):
        self.paddle = paddle

    def build(self, make):
        """With constants, which spares drawing random weights that are then replaced."""
        initializer = self.paddle.nn.initializer
        initializer.set_global_initializer(initializer.Constant())
        try:
            return make()
        finally:
            initializer.set_global_initializer(None)

    def shapes(self, model):
        return {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}

    def fill(self, model, weights):
        missing, unexpected = model.set_state_dict(weights)
        assert not missing and not unexpected

    def forward(self, model, x):
        model.eval()
        with self.paddle.no_grad():
            return model(self.paddle.to_tensor(x)).numpy()

    def save(self, model, path):
        self.paddle.save(model.state_dict(), str(path))


class MindSpore:
    suffix = ".ckpt"

    def __init__(self, mindspore):
        self.mindspore = mindspore

    def build(self, make):
        return make()

    def shapes(self, model):
        return {parameter.name: tuple(parameter.shape) for parameter in model.get_parameters()}

    def fill(self, model, weights):
        for parameter in model.get_parameters():
            parameter.set_data(self.mindspore.Tensor(weights[parameter.name]))

    def forward(self, model, x):
        model.set_train(False)
        return model(self.mindspore.Tensor(x)).asnumpy()

    def save(self, model, path):
        self.mindspore.save_checkpoint(model, str(path))


def load(name):
    """Skips the test where the framework is not installed."""
    module = pytest.importorskip(name, reason=f"needs {name} as the oracle")
    return {"torch": Torch, "paddle": Paddle, "mindspore": MindSpore}[name](module)
