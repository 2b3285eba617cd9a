"""A graph as a shared library, which AOTInductor builds.

It is called through its C interface: torch's own runner would keep the interpreter lock for a whole step, and so
stop the prefetcher and the ranks' signs of life.
"""

import ctypes
import tempfile
import warnings
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p, py_object
from pathlib import Path
from shutil import copyfile

import torch
from torch import Tensor

from isopleth.files import atomic

_unwrap = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_wrap = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


def build(graph: torch.fx.GraphModule, arguments: Sequence[Tensor], path: Path) -> None:
    """Compile for this processor and this number of threads."""
    from torch._inductor import aot_compile

    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)  # or threads would add gradients up in any order
    try:
        with tempfile.TemporaryDirectory(prefix="isopleth-compile-") as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {
                "aot_inductor.output_path": f"{folder}/step.so",
                "aot_inductor.compile_wrapper_opt_level": "O0",  # it only calls the kernels
            }
            built = aot_compile(graph, tuple(tensor.detach() for tensor in arguments), options=options)
            with atomic(path) as scratch:
                copyfile(str(built), scratch)
    finally:
        torch.use_deterministic_algorithms(before)


class Library:
    """Call it with tensors that have the shapes, strides and types of those that it was built with."""

    def __init__(self, path: Path) -> None:
        self.code, self.model, self.outputs = ctypes.CDLL(str(path.absolute())), c_void_p(), c_size_t()
        self._call("CreateWithDevice", byref(self.model), c_size_t(1), b"cpu", None)
        self._call("GetNumOutputs", self.model, byref(self.outputs))

    def _call(self, name: str, *arguments: object) -> None:
        if self.code[f"AOTInductorModelContainer{name}"](*arguments):
            raise RuntimeError("the compiled step failed, for the reason printed above")

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(list(arguments))
        given = (c_void_p * len(handles))(*(_unwrap(handle, None) for handle in handles))
        found = (c_void_p * self.outputs.value)()
        self._call("Run", self.model, given, c_size_t(len(given)), found, self.outputs, None, None)
        return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs([_wrap(x, None, None) for x in found])
