"""An experiment with a mask or uneven noise, as a few independent sets of Gaussian numbers.

With R the beam times the spherical harmonics on the kept cells, the maps have the covariance
R S(θ) Rᵀ + N. They are compressed to the signal-to-noise eigenmodes that tell of θ.
The whole signal and the true noise are carried through the same filters, so the likelihood of
what is kept is exact. A symmetry of the mask and noise splits the problem into blocks. A
foreground of uncertain amplitude is noise of one shape, which all the channels share.
For an unknown noise level every eigenmode with signal is kept, and the rest of the map is spare.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh
from scipy.sparse import csr_array

from cmbforge.analysis.gaussian.full_sky import FullSky, signal_variance
from cmbforge.analysis.gaussian.nuisances import templates
from cmbforge.analysis.gaussian.pixel_noise import PixelNoise
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.gaussian.spare_modes import SpareModes
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.harmonics import square_root
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.sphere.coupling import Families, synthesis_matrix

MATRIX_ENTRIES = 1.2e8  # of R, over all channels: 1 GB
MOST_MODES = 15_000
SETUP_OPERATIONS = 1.5e12
LOST_INFORMATION = 1e-3  # the share in multipoles that get no filters of their own
FAINT = 1e-3  # the signal-to-noise variance below which an eigenmode is dropped
EVEN = 0.01  # the spread of the whitened noise's variance below which it is taken as one number


@dataclass(frozen=True)
class Modes:
    """Some harmonic modes: the field, the ℓ and the m of each."""

    field: Array
    ell: Array
    order: Array

    def __getitem__(self, rows: Array) -> Modes:
        return Modes(self.field[rows], self.ell[rows], self.order[rows])

    def expand(self, spectra: Array) -> csr_array:
        """From `(ℓ, field, field)` to the sparse matrix `(mode, mode)`."""
        rows, columns = self._partners
        entries = spectra[self.ell[rows], self.field[rows], self.field[columns]]
        matrix = csr_array((entries, (rows, columns)), shape=(len(self.ell),) * 2)
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _partners(self) -> tuple[Array, ...]:
        number = self.ell * (self.ell + 1) + self.order
        return np.nonzero(number[:, None] == number)


@dataclass(frozen=True)
class Compression:
    """The numbers z = filtersᵀ maps of one block."""

    modes: Modes
    filters: Array
    """`(channel × field × kept cell, z)`."""
    response: Array
    """What each mode adds to each number, `(mode, z)`."""
    noise: Array
    """`(z, z)`, at the centre of the noise level's prior."""
    adjustable: Array | None
    """The part of it that the noise level multiplies, if that is unknown."""
    lengths: Array
    """Of the filters once whitened, `(z,)`."""

    def covariance(self, spectra: Array, noise_excess: Array) -> Array:
        """`(z, z)`, for one set of `(ℓ, field, field)` and one noise level."""
        scaled = self.modes.expand(square_root(spectra)) @ self.response
        covariance: Array = scaled.T @ scaled
        covariance += self.noise
        if self.adjustable is not None:
            covariance += noise_excess * self.adjustable
        return covariance

    def information(self, model: SkySpectra, point: Array) -> Array:
        """The Fisher matrix at one point, `(unknown, unknown)`."""
        factor = cho_factor(self.covariance(model(point), model.noise_excess(point)))
        weighted = cho_solve(factor, self.response.T)
        slopes = model.derivatives(point)
        change = np.stack([weighted @ (self.modes.expand(d) @ self.response) for d in slopes])
        if self.adjustable is not None:
            change[-1] = model.noise_slopes(point)[-1] * cho_solve(factor, self.adjustable)
        matrix: Array = np.einsum("aij,bji->ab", change, change) / 2
        return matrix


class CutSky:
    """Raises `Withheld` where the matrices are too large: beyond nside 16, or 32 for T alone."""

    def __init__(self, spectra: SkySpectra, instrument: Instrument) -> None:
        self.spectra, self.instrument = spectra, instrument
        self.isotropic = FullSky(spectra, instrument, least_squares=False)
        field_count, ell = len(instrument.fields), multipoles(instrument.lmax)
        values = field_count * int(instrument.mask.sum())
        entries = values * field_count * ell.size * len(instrument.channels)
        if entries > MATRIX_ENTRIES or field_count * ell.size > MOST_MODES:
            raise Withheld("the pixel covariance is too large at this resolution")

        self._noises = [
            PixelNoise(instrument, channel, signal_variance(spectra, channel))
            for channel in instrument.channels
        ]
        self.noise_is_known = all(noise.known for noise in self._noises)
        mean, spread = templates(instrument)
        self._mean, self._templates = self._kept(mean[None]), self._kept(spread).T
        field, mode = np.nonzero(spectra.mean_power[ell].T > 0)
        modes = Modes(field, ell[mode], mode - ell[mode] * (ell[mode] + 1))
        whitened = self._whitened_harmonics(modes, field * ell.size + mode)
        groups = _independent_groups(modes, whitened, np.abs(spectra(spectra.probes)).max(axis=0))
        if sum(g.size**2 * (len(whitened) + 5 * g.size) for g in groups) > SETUP_OPERATIONS:
            raise Withheld("the pixel covariance is too dear to factorise at this resolution")
        blocks = [self._compress(modes[group], whitened[:, group]) for group in groups]
        self.blocks = [block for block in blocks if block.noise.size]
        if not self.blocks:
            raise Withheld("the maps do not depend on the parameters")
        self.spare = self._spare_modes()
        if self.spare is None:
            del self._noises

    def compress(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to the numbers of all blocks, `(sample, z)`.

        If there are `spare` modes, the sum of their squares is one more column.
        """
        kept = self._kept(maps) - self._mean
        numbers = np.hstack([kept @ block.filters for block in self.blocks])
        if self.spare is None:
            return numbers
        taken = numbers / np.concatenate([block.lengths for block in self.blocks])
        rest = np.sum(self._whiten([kept.T]) ** 2, axis=0) - np.sum(taken**2, axis=1)
        return np.column_stack([numbers, rest])

    def information(self, point: Array) -> Array:
        """The Fisher matrix at one point, `(unknown, unknown)`."""
        matrix: Array = np.sum([b.information(self.spectra, point) for b in self.blocks], axis=0)
        if self.spare:
            matrix += self.spare.information(self.spectra, point)
        return matrix

    def _spare_modes(self) -> SpareModes | None:
        """All that is orthogonal to the filters, if whitening leaves it one variance."""
        if not self.spectra.noise_varies or self.instrument.foregrounds:
            return None
        (noise,) = self._noises
        variance, adjustable, spread = noise.whitened_levels()
        count = noise.dimensions - sum(len(block.noise) for block in self.blocks)
        if spread > EVEN * variance:
            return None
        return SpareModes(*np.array([[count], [variance], [adjustable]]))

    def _kept(self, maps: Array) -> Array:
        kept = maps[..., self.instrument.mask]
        return kept.reshape(len(kept), kept.shape[1] * kept.shape[2])

    def _amplitudes(self, modes: Modes) -> Array:
        return np.sqrt(self.spectra.mean_power[modes.ell, modes.field])

    def _whitened_harmonics(self, modes: Modes, columns: Array) -> Array:
        """A R √S̄, with S̄ the prior's mean: `(channel × field × kept cell, mode)`."""
        instrument = self.instrument
        harmonics = synthesis_matrix(
            instrument.nside, instrument.lmax, len(instrument.fields), instrument.mask
        )[:, columns]
        harmonics *= self._amplitudes(modes)
        beams = (channel.transfer[modes.field, modes.ell] for channel in instrument.channels)
        return self._shield(self._whiten(harmonics * beam for beam in beams))

    def _whiten(self, channels: Iterable[Array]) -> Array:
        pairs = zip(self._noises, channels, strict=True)
        return np.vstack([noise.whiten(columns) for noise, columns in pairs])

    def _shield(self, whitened: Array) -> Array:
        """Whiten for the foregrounds too, in place: (1 + A T Tᵀ Aᵀ)^(-1/2) times the columns."""
        if self.instrument.foregrounds:
            foregrounds = self._whiten(np.split(self._templates, len(self._noises)))
            shapes, sizes, _ = np.linalg.svd(foregrounds, full_matrices=False)
            whitened -= shapes * (1 - 1 / np.hypot(1, sizes)) @ (shapes.T @ whitened)
        return whitened

    def _compress(self, modes: Modes, whitened: Array) -> Compression:
        signal_to_noise = whitened.T @ whitened
        wanted = self._informative[modes.ell, modes.field]
        # What is dropped must be faint beside the lowest noise.
        faint = FAINT * (1 + self.spectra.noise_excess(self.spectra.probes).min())
        mixtures = _eigenmodes(signal_to_noise, wanted, faint)
        directions = self._shield(whitened @ mixtures)
        parts = np.split(directions, len(self._noises))
        filters = [noise.weigh(part) for noise, part in zip(self._noises, parts, strict=True)]
        noise = [noise.through(part) for noise, part in zip(self._noises, filters, strict=True)]
        response = signal_to_noise @ mixtures / self._amplitudes(modes)[:, None]
        joined = np.vstack(filters)
        passed = self._templates.T @ joined
        adjustable = None
        if self.spectra.noise_varies:
            adjustable = self._noises[0].through(joined, adjustable=True)
        total, lengths = sum(noise, passed.T @ passed), np.linalg.norm(directions, axis=0)
        return Compression(modes, joined, response, total, adjustable, lengths)

    @cached_property
    def _informative(self) -> Array:
        """The multipoles `(ℓ, field)` that hold nearly all the information on every parameter."""
        model = self.isotropic
        informative = self.spectra.mean_power > 0
        if self.spectra.noise_varies:
            return informative
        weak = np.ones(model.kept.size, bool)
        for point in self.spectra.probes:
            power = np.diagonal(model.covariance(point), axis1=1, axis2=2)
            slopes = self.spectra.derivatives(point)[:, : model.lmax + 1]
            shares = (slopes**2 / power[:, None, :]).sum(axis=-1) / power * model.kept
            for share in (shares * model.modes[:, None]).reshape(len(slopes), -1):
                ranked = np.argsort(share)
                weak[ranked] &= share[ranked].cumsum() <= LOST_INFORMATION * share.sum()
        informative[: model.lmax + 1] &= ~weak.reshape(model.kept.shape)
        return informative


def _eigenmodes(signal_to_noise: Array, wanted: Array, faint: float) -> Array:
    """Mixtures of whitened harmonics that measure the wanted modes best, at unit variance."""
    identity = np.eye(len(wanted))
    if not wanted.any():
        return identity[:, :0]
    wiener = cho_solve(cho_factor(identity + signal_to_noise), identity[:, wanted])
    measured, axes = eigh(identity[np.ix_(wanted, wanted)] - wiener[wanted], driver="evd")
    heard = measured > max(faint * measured[-1], 1e-9)
    mixtures: Array = wiener @ (axes[:, heard] / np.sqrt(measured[heard]))
    return mixtures


def _independent_groups(modes: Modes, whitened: Array, correlated: Array) -> list[Array]:
    """Sets of modes that neither the weights nor a cross-spectrum link to any other."""
    families = Families.of(modes.field, modes.order, modes.ell % 2)
    family, lengths = families.of_mode, np.sqrt(np.einsum("cm,cm->m", whitened, whitened))
    amounts = families.amounts / np.maximum(lengths, 1e-4 * lengths.max())
    mixtures = whitened @ (np.eye(len(families.first_modes))[family] * amounts[:, None])
    linked = np.abs(mixtures.T @ mixtures) > 1e-9
    rows, columns = modes.expand(correlated).nonzero()
    linked[family[rows], family[columns]] = True
    return families.blocks(linked)
