"""Correct programs that reach the parts of torch and Triton that the lab replaces."""

import os

import torch
from harness import case, case_if, release_of, same


@case
def lazy_module():
    with torch.device("cpu"):
        model = torch.nn.LazyLinear(3)
    assert model.cuda()(torch.ones(2, 4)).shape == (2, 3)


@case
def cuda_code_that_passes_on_a_number_as_a_cuda_tensor():
    same(torch.linalg.matrix_exp(torch.zeros(2, 3, 3)), torch.eye(3).expand(2, 3, 3))


@case
def indices_that_an_operator_only_writes():
    assert torch.tensor([1.0, 3.0, 2.0]).cummax(0).indices.tolist() == [0, 1, 1]


@case
def triton_finds_the_driver():
    from triton.backends.nvidia.driver import libcuda_dirs

    assert any(os.path.exists(os.path.join(folder, "libcuda.so.1")) for folder in libcuda_dirs())


@case_if(release_of("torch") >= (2, 7), "the lab cannot launch the kernels of an older Inductor")
def compiled_convolutions_with_channels_last():
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 3), torch.nn.ReLU(), torch.nn.Conv2d(64, 128, 3))
    images = torch.randn(2, 3, 8, 8)
    same(torch.compile(layers)(images), layers(images), atol=1e-3, rtol=1e-3)


@case_if(release_of("torch") >= (2, 7), "the lab cannot launch the kernels of an older Inductor")
def max_autotune():
    a = torch.randn(64, 64, dtype=torch.bfloat16)
    result = torch.compile(lambda a: (a @ a).relu(), mode="max-autotune-no-cudagraphs")(a)
    same(result, (a @ a).relu(), atol=0.2, rtol=0.05)


@case_if(release_of("torch") >= (2, 7), "the lab cannot launch the kernels of an older Inductor")
def timed_fusions_as_vllm_asks_for_them():
    def separate(a, b):
        return a.sin() + 1, b.cos().softmax(-1), a * 2

    options = {"combo_kernels": True, "benchmark_combo_kernel": True, "benchmark_fusion": True}
    a, b = torch.randn(128), torch.randn(8, 32)
    same(torch.compile(separate, options={**options, "coordinate_descent_tuning": True})(a, b), separate(a, b))
