"""A second device that computes on the CPU, and is as strict as a GPU about where tensors lie.

It is a pytest plugin, and changes torch for the whole process. torch offers such a device only
through experimental names.
"""

from functools import partial

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("emulated")
torch.emulated.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE, CPU = torch.device("emulated", 0), torch.device("cpu")
aten = torch.ops.aten
TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
MAKERS = [aten.empty.memory_format, aten.empty_strided.default, aten.eye.default]
MAKERS += [aten.arange.default, aten.arange.start, aten.arange.start_step]
MAKERS += [aten.tril_indices.default, aten.triu_indices.default]


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"Elsewhere({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return compute(operation, *arguments, **options or {})


def each_tensor(function, value):
    if isinstance(value, list | tuple):
        return type(value)(each_tensor(function, part) for part in value)
    return function(value) if isinstance(value, torch.Tensor) else value


def compute(operation, *arguments, **options):
    kind, given = operation.overloadpacket, {}

    def unwrap(tensor):
        may_be_on_cpu = kind is aten.copy_ or (kind in TAKE_CPU_INDICES and given)
        if tensor.is_cpu and tensor.ndim and not may_be_on_cpu:
            raise RuntimeError(f"{operation} was given tensors on two devices.")
        held = getattr(tensor, "held", tensor)
        given[id(held)] = tensor
        return held

    def wrap(tensor):
        if id(tensor) in given:
            return given[id(tensor)]
        with torch.inference_mode(tensor.is_inference()):
            return Elsewhere(tensor)

    def on_cpu(value):
        return CPU if isinstance(value, torch.device) else each_tensor(unwrap, value)

    devices = [each for each in (*arguments, *options.values()) if isinstance(each, torch.device)]
    result = operation(*map(on_cpu, arguments), **{k: on_cpu(v) for k, v in options.items()})
    return result if CPU in devices else each_tensor(wrap, result)


def copy_from(source, target, non_blocking=False):
    return compute(aten.copy_.default, target, source)


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", copy_from, "PrivateUse1")
for _maker in MAKERS:
    _library.impl(_maker, partial(compute, _maker), "PrivateUse1")
