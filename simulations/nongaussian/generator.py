"""Matched Gaussian and non-Gaussian skies, a = a^G + f_NL a^NG (Elsner & Wandelt 2009)."""

from functools import lru_cache

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import mix, to_healpy
from cmbforge.simulations.nongaussian.large_grid import batches, product_grid, square
from cmbforge.simulations.nongaussian.protocol import BispectrumTables
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.samples import without_lone_axis
from cmbforge.simulations.spectra.cosmology import Cosmology, resolve_cosmology


def fnl_pairs(
    n: int,
    lmax: int,
    cosmology: Cosmology = "wmap5",
    fields: str = "T",
    *,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The two parts of skies with local non-Gaussianity, a = a^G + f_NL a^NG.

    The first call for a cosmology runs CAMB, which takes seconds, and the last few tables are kept
    in memory.

    Args:
        n: The number of skies.
        lmax: The highest multipole.
        cosmology: "wmap5", "planck2018", or CAMB's parameters as changes to the latter.
        fields: "T" gives T; "TE" and "TQU" give T and E; "QU" gives E.
        rng: The source of all random numbers.

    Returns:
        a^G and a^NG in µK, each complex64 `(n, field, alm)` in healpy's order.

    Raises:
        InputError: For an unknown cosmology or unknown fields.
    """
    # The key keeps a name as it is: parameters are changes to planck2018, and a name is not.
    key = cosmology if isinstance(cosmology, str) else tuple(resolve_cosmology(cosmology).items())
    tables = _cached_tables(key, lmax, fields)
    gaussian, non_gaussian = draw_pairs(tables, n, rng=rng)
    scalar = slice(tables.spectra.shape[-1])
    return to_healpy(gaussian[:, scalar]), to_healpy(non_gaussian[:, scalar])


def draw_pairs(
    tables: BispectrumTables, n: int, *, rng: np.random.Generator, degree: int | None = None
) -> tuple[Array, Array]:
    """a^G and a^NG in µK, each float32 `(n, field, mode)`. For QU and TQU the last field is B = 0.

    With several shapes a^NG is `(n, shape, field, mode)`. `degree` is as for `draw_local_pairs`.
    """
    gaussian, local = draw_local_pairs(tables.local, n, rng=rng, degree=degree)
    return gaussian, without_lone_axis(tables.responses(gaussian, local))


def draw_local_pairs(
    tables: RadialTables, n: int, *, rng: np.random.Generator, degree: int | None = None
) -> tuple[Array, Array]:
    """`draw_pairs` for the local shape.

    Φ is drawn on the tables' shells. a^G is its best linear prediction of the sky, plus an
    independent remainder that makes C_ℓ exact, and a^NG is the like sum over Φ². Φ stops at
    the sky's lmax, so the bispectrum is right at first order in f_NL, but the f_NL² terms (a^NG's
    own power, the trispectrum) lack the finer modes of Φ.

    Φ is squared on a grid that is exact to `degree`. The default, 3 lmax, leaves no aliasing.
    """
    degree = 3 * tables.lmax if degree is None else degree
    grid = product_grid(tables.lmax, degree)
    modes, (_, fields, shells) = (tables.lmax + 1) ** 2, tables.shell_weights.shape
    shape = (n, fields + tables.fields.endswith("QU"), modes)
    gaussian, non_gaussian = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    # A seed's skies depend on these batches, and so on the size of the untrimmed grid.
    for batch in batches(n, shells * 8 * (degree // 4 + 1) ** 2):
        count = batch.stop - batch.start
        white = rng.standard_normal((modes, count, shells), dtype=np.float32)
        potential = mix(tables.shell_roots, white)
        white = rng.standard_normal((modes, count, fields), dtype=np.float32)
        linear = mix(tables.shell_weights, potential) + mix(tables.residual_roots, white)

        squared = square(grid, potential.reshape(modes, -1)).reshape(potential.shape)
        gaussian[batch, :fields] = linear.transpose(1, 2, 0)
        non_gaussian[batch, :fields] = mix(tables.square_weights, squared).transpose(1, 2, 0)
    return gaussian, non_gaussian


@lru_cache(maxsize=4)
def _cached_tables(
    key: str | tuple[tuple[str, float], ...], lmax: int, fields: str
) -> RadialTables:
    return RadialTables.compute(key if isinstance(key, str) else dict(key), lmax, fields)
