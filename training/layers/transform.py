"""The spherical harmonic transform as a differentiable layer."""

from dataclasses import is_dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere import batched_transform
from cmbforge.simulations.sphere.rings import check_nside
from cmbforge.simulations.sphere.transform_tables import TransformTables, build_tables


class SphericalTransform(nn.Module):
    """Synthesis of T, QU or TQU maps from real coefficients, and its transpose.

    It gives the numbers of `simulations.sphere.transform`, in `dtype` even under autocast. The
    tables are buffers that follow the module to its device and stay out of its state dict. They
    grow as nside × lmax², to 1.7 GB for TQU at nside 256 and lmax 767.
    """

    def __init__(
        self, nside: int, lmax: int, field_count: int, dtype: type[np.floating] = np.float32
    ) -> None:
        super().__init__()
        check_nside(nside)
        self.nside, self.lmax, self.field_count = nside, lmax, field_count
        self.tables = _as_module(build_tables(nside, lmax, field_count, np.dtype(dtype)))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        """`(batch, field, mode)` to NESTED `(batch, field, cell)`."""
        self._check_shape(coefficients, (self.lmax + 1) ** 2)
        return _transform(coefficients, cast(TransformTables, self.tables), transposed=False)

    def adjoint(self, maps: Tensor) -> Tensor:
        """`(batch, field, cell)` to `(batch, field, mode)`, with no factor of 4π / cells."""
        self._check_shape(maps, cell_count(self.nside))
        return _transform(maps, cast(TransformTables, self.tables), transposed=True)

    def __repr__(self) -> str:
        sizes = f"nside={self.nside}, lmax={self.lmax}, field_count={self.field_count}"
        return f"SphericalTransform({sizes})"

    def _check_shape(self, values: Tensor, length: int) -> None:
        if values.shape[1:] != (self.field_count, length):
            raise InputError(
                f"{self!r} was given shape {tuple(values.shape)}: "
                f"give (batch, {self.field_count}, {length})."
            )


def _transform(values: Tensor, tables: TransformTables, transposed: bool) -> Tensor:
    dtype = cast(Tensor, tables.spins[0].signs).dtype
    if dtype.itemsize < 4:
        raise InputError(f"The transform was cast to {dtype}: keep it float32 and use autocast.")
    values = values.to(dtype)
    return cast(Tensor, _LinearTransform.apply(values, tables, transposed))


class _LinearTransform(torch.autograd.Function):
    """Each direction is the other's gradient, so nothing is kept for the backward pass."""

    @staticmethod
    def forward(context: Any, values: Tensor, tables: TransformTables, transposed: bool) -> Any:
        context.tables, context.transposed = tables, transposed
        length = (tables.lmax + 1) ** 2 if transposed else cell_count(tables.nside)
        result = values.new_empty((*values.shape[:2], length))
        direction = batched_transform.adjoint if transposed else batched_transform.synthesise
        if len(values):
            with torch.autocast(values.device.type, enabled=False):
                direction(tables, values, result, torch)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _transform(gradient, context.tables, not context.transposed), None, None


def _as_module(tables: Any) -> nn.Module:
    """Nested dataclasses as modules with the same attributes, and with buffers for arrays."""
    if isinstance(tables, tuple):
        return nn.ModuleList(map(_as_module, tables))
    module = nn.Module()
    for name, value in vars(tables).items():
        if isinstance(value, np.ndarray):
            module.register_buffer(name, torch.from_numpy(value), persistent=False)
        elif isinstance(value, tuple) or is_dataclass(value):
            module.add_module(name, _as_module(value))
        else:
            setattr(module, name, value)
    return module
