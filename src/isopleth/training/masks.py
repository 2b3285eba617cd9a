"""A pass of the compiler for CPUs, whose kernels store a mask one element at a time."""

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.utils.checkpoint import CheckpointPolicy


class RecomputeMasks(CustomGraphPass):
    """Has the backward pass compare again. The compiler would keep a clamp's mask for it, because that is small."""

    def __call__(self, graph: torch.fx.Graph) -> None:
        for node in graph.nodes:
            pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
            if pointwise and getattr(node.meta.get("val"), "dtype", None) == torch.bool:
                node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0}

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__,))
