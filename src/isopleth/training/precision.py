"""Number formats, and the process-wide settings of torch's arithmetic."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from isopleth.config.train import Train
from isopleth.errors import IsoplethError
from isopleth.gpus import has_bf16, without_tf32


@dataclass(frozen=True)
class Precision:
    """Weights and optimiser state have type `weights`; products may run in the narrower `products`."""

    name: str
    weights: torch.dtype
    products: torch.dtype | None
    eps: float

    def autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, self.products, enabled=self.products is not None)


PRECISIONS = {
    "fp32": Precision("fp32", torch.float32, None, 1e-8),
    "bf16": Precision("bf16", torch.float32, torch.bfloat16, 1e-8),
    "fp16": Precision("fp16", torch.float32, torch.float16, 1e-6),
    # Adam divides rounding noise by eps. Any smaller, and a weight whose true gradient is zero would drift.
    "fp64": Precision("fp64", torch.float64, None, 1e-9),
}


def choose_precision(name: str, device: torch.device) -> Precision:
    """`auto` follows the device alone. It is fp32 on CPUs, where uncompiled casts cost what bf16 saves."""
    native_bf16 = has_bf16(device)
    if name == "bf16" and device.type == "cuda" and not native_bf16:
        raise IsoplethError(
            f"train.precision is bf16, which {torch.cuda.get_device_name(device)} lacks. Use fp16 or fp32."
        )
    return PRECISIONS[("bf16" if native_bf16 else "fp32") if name == "auto" else name]


@contextmanager
def arithmetic(train: Train, threads: int) -> Iterator[None]:
    """Enter before any tensor work: threads inherit the denormal setting only when they start."""

    def apply(threads: int, deterministic: bool, tune: bool) -> None:
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = tune
        if deterministic != torch.are_deterministic_algorithms_enabled():  # the setter imports the compiler
            torch.use_deterministic_algorithms(deterministic)

    before = (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
    )
    if train.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_flush_denormal(True)  # covariance kernels underflow, and denormals are very slow on CPUs
    apply(threads, train.deterministic, not train.deterministic)
    try:
        with without_tf32():
            yield
    finally:
        torch.set_flush_denormal(False)
        apply(*before)
