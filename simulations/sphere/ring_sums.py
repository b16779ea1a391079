"""The sum over orders m around HEALPix rings, and its transpose, for numpy and torch alike.

Waves are `(parity, ring, part, order, column)`, where a part is the real or the imaginary one, and
values are `(parity, ring, cell, column)`. Short rings take a matrix product and long ones an FFT.
`xp` is the array library.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import scipy

from cmbforge.simulations.sphere.rings import Rings

Tensor = Any  # an array of `xp`

LONGEST_RING_FOR_MATRICES = 128


@dataclass(frozen=True)
class RingGroup:
    """Neighbouring northern rings of one length, with either a `basis` or `phases`."""

    rings: slice
    cells: slice  # in RING order
    length: int
    order_count: int
    basis: Tensor | None  # (ring, part, cell, order)
    phases: Tensor | None  # (ring, order, part): each wave at the ring's first cell


def ring_group(rings: Rings, members: slice, order_count: int, dtype: np.dtype) -> RingGroup:
    """The tables for the northern rings `members`, which must all have one length."""
    numbers = range(members.start, members.stop)
    length = int(rings.length[members.start])
    cells = slice(int(rings.first_cell[members.start]), int(rings.first_cell[members.stop]))
    if length <= LONGEST_RING_FOR_MATRICES:
        basis = np.stack([rings.waves(ring, order_count) for ring in numbers])
        basis = np.stack([basis[..., 0::2], basis[..., 1::2]], axis=1).astype(dtype)
        return RingGroup(members, cells, length, order_count, basis, None)
    m = np.arange(order_count)
    phases = np.exp(1j * m * rings.first_longitude[members, None]) * np.where(m, np.sqrt(2), 1)
    parts = np.stack([phases.real, phases.imag], axis=-1).astype(dtype)
    return RingGroup(members, cells, length, order_count, None, parts)


def waves_to_values(group: RingGroup, waves: Tensor, xp: ModuleType) -> Tensor:
    """The sum of the group's waves at each of its cells."""
    waves = waves[..., : group.order_count, :]
    if group.basis is not None:
        parts = group.basis @ waves
        return parts[:, :, 0] + parts[:, :, 1]

    phases = _as_complex(group.phases, xp) / 2  # an inverse real FFT counts frequencies twice,
    nyquist = group.length // 2
    phases[:, ::nyquist] *= 2  # but for the first and the last
    parities, ring_count, _, order_count, columns = waves.shape
    shape = (parities, ring_count, max(order_count, nyquist + 1), columns)
    spectrum = xp.empty(shape, dtype=phases.dtype, device=waves.device)
    spectrum[:, :, order_count:] = 0
    shifted = spectrum[:, :, :order_count]
    shifted.real[:], shifted.imag[:] = waves[:, :, 0], waves[:, :, 1]
    shifted *= phases
    for orders, frequencies, mirrored in _aliases(order_count, nyquist):
        spectrum[:, :, frequencies] += _mirror(spectrum[:, :, orders], mirrored, xp)
    spectrum.imag[:, :, ::nyquist] = 0  # not every FFT library ignores these
    return _fft(xp).irfft(spectrum[:, :, : nyquist + 1], group.length, 2, "forward")


def values_to_waves(group: RingGroup, values: Tensor, waves: Tensor, xp: ModuleType) -> None:
    """Fill `waves` with the transpose of `waves_to_values`."""
    waves[..., group.order_count :, :] = 0
    waves = waves[..., : group.order_count, :]
    if group.basis is not None:
        multiply_into(waves, group.basis.mT, values[:, :, None], xp)
        return

    spectrum = _fft(xp).rfft(values, None, 2)
    aliases = _aliases(group.order_count, group.length // 2)
    runs = [
        _mirror(spectrum[:, :, frequencies], mirrored, xp) for _, frequencies, mirrored in aliases
    ]
    shifted = xp.concatenate([spectrum[:, :, : group.order_count], *runs], axis=2)
    shifted *= _as_complex(group.phases, xp).conj()
    waves[:, :, 0], waves[:, :, 1] = shifted.real, shifted.imag


def multiply_into(target: Tensor, left: Tensor, right: Tensor, xp: ModuleType) -> None:
    """Only numpy can write a batched product straight into a strided view."""
    if xp is np:
        np.matmul(left, right, out=target)
    else:
        target[:] = left @ right


def _aliases(order_count: int, nyquist: int) -> Iterator[tuple[slice, slice, bool]]:
    """Runs of orders above Nyquist's, the frequencies they pass for, and if these run backwards."""
    for start in range(nyquist + 1, order_count, nyquist):
        size = min(nyquist, order_count - start)
        mirrored = (start - 1) // nyquist % 2 == 1
        frequencies = slice(nyquist - size, nyquist) if mirrored else slice(1, size + 1)
        yield slice(start, start + size), frequencies, mirrored


def _mirror(run: Tensor, mirrored: bool, xp: ModuleType) -> Tensor:
    return xp.flip(run, (2,)).conj() if mirrored else run


def _as_complex(parts: Tensor, xp: ModuleType) -> Tensor:
    return parts.view(xp.promote_types(parts.dtype, xp.complex64))


def _fft(xp: ModuleType) -> Any:
    return scipy.fft if xp is np else xp.fft
