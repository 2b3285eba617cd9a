"""How many samples go through the network at once. The step's result is the same, up to rounding."""

import torch
from torch import Tensor, nn

from isopleth.model.batch import Batch

CPU_BUDGET = 2**30  # bytes of activations
GPU_SHARE = 1 / 3  # of its memory; the rest is for weights, the optimiser and the backward pass


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def splittable(model: nn.Module) -> bool:
    """With batch statistics, a piece's result would depend on its size."""
    return not any("BatchNorm" in type(module).__name__ for module in model.modules())


def samples_that_fit(
    objective: nn.Module, frozen: list[nn.Module], sample: Batch, device: torch.device
) -> int:
    """From the bytes that one sample's forward pass keeps for the backward pass. Free memory would not repeat."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    objective.eval()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        objective(sample)
    objective.train()
    for module in (objective, *frozen):
        for tensor in (*module.parameters(), *module.buffers()):
            kept.pop(tensor.untyped_storage().data_ptr(), None)
    on_gpu = device.type == "cuda"
    on_cpu = CPU_BUDGET * min(getattr(module, "cpu_budget_share", 1) for module in objective.modules())
    budget = torch.cuda.get_device_properties(device).total_memory * GPU_SHARE if on_gpu else on_cpu
    return max(int(budget // max(sum(kept.values()), 1)), 1)
