"""Takes the place of a bundle's timing.py, and runs it without a GPU. Its times mean nothing.

It expects the real script beside it as real_timing.py, and the fake driver on the loader's path.
PyTorch computes on the CPU, and a tensor that is "on the GPU" has a twin in the fake's memory.
Whatever the network's name, both sides get a small one: small.onnx, beside it too.
"""

import contextlib
import ctypes
import os
import sys
from types import SimpleNamespace

import real_timing
import torch

driver = ctypes.CDLL("libcuda.so.1")
host_address, open_model = torch.Tensor.data_ptr, real_timing.library.kiln_model_open
move_module, profile = torch.nn.Module.to, torch.profiler.profile
twins = {}


def transfer(function, target, source, tensor):
    addresses = map(ctypes.c_void_p, (target, source))
    function(*addresses, ctypes.c_size_t(tensor.nbytes), None)
    driver.cuStreamSynchronize(None)


def to_gpu(tensor):
    address = ctypes.c_void_p()
    driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(tensor.nbytes))
    twins[id(tensor)] = tensor, address.value
    transfer(driver.cuMemcpyHtoDAsync_v2, address.value, host_address(tensor), tensor)
    return tensor


def address_of(tensor):
    return twins[id(tensor)][1] if id(tensor) in twins else host_address(tensor)


def synchronize():
    for tensor, address in twins.values():
        transfer(driver.cuMemcpyDtoHAsync_v2, host_address(tensor), address, tensor)


def small_network():
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(16, 1000))


def open_small(_source, *rest):
    return open_model(bytes(real_timing.HERE / "small.onnx"), *rest)


driver.cuCtxPushCurrent_v2(ctypes.c_void_p(1))
torch.Tensor.cuda, torch.Tensor.data_ptr = to_gpu, address_of
torch.nn.Module.to = lambda self, _device, *rest, **more: move_module(self, "cpu", *rest, **more)
torch.profiler.profile = lambda activities: profile()
torch.cuda.synchronize = synchronize
torch.cuda.Stream = torch.cuda.current_stream = lambda: SimpleNamespace(cuda_stream=0)
torch.cuda.stream = torch.cuda.graph = contextlib.nullcontext
torch.cuda.CUDAGraph = lambda: SimpleNamespace(replay=lambda: None)
real_timing.NETWORKS = dict.fromkeys(real_timing.NETWORKS, (small_network, 4))
real_timing.library.kiln_model_open = open_small

real_timing.main(*sys.argv[1:])
os._exit(0)  # the fake would object to all that is still allocated
