"""The figures of docs/fnl.md and docs/lensing.md that no command prints.

python benchmarks/bispectra.py shapes LMAX FIELDS SKIES
python benchmarks/bispectra.py spectra LMAX FIELDS SKIES
python benchmarks/bispectra.py twins LMAX T SKIES
"""

import sys
import time

import numpy as np

from cmbforge.analysis.bispectrum import fnl_fisher_matrix, whitened_bispectra
from cmbforge.analysis.ksw import KSW
from cmbforge.simulations.harmonics import auto_spectra, draw_coefficients
from cmbforge.simulations.lensing.lens import Lens, default_reach
from cmbforge.simulations.nongaussian.fisher import radial_fisher
from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.shape_tables import ShapeTables
from cmbforge.simulations.nongaussian.shapes import SHAPES
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.spectra.lensing import LensingSpectra, packed_lensing_spectra


def sigmas(fisher):
    """Of each amplitude alone, and with the others free."""
    return np.array([fisher.diagonal() ** -0.5, np.linalg.inv(fisher).diagonal() ** 0.5])


def show(title, values):
    """The mean over the skies, and its error."""
    print(f"{title}\n{np.mean(values, 0)}\n±\n{np.std(values, 0, ddof=1) / len(values) ** 0.5}")


def shapes(lmax, fields, count, rng):
    tables, finer = (
        ShapeTables.compute("wmap5", lmax, fields, SHAPES, fineness=fineness) for fineness in (1, 2)
    )
    fisher = fnl_fisher_matrix(tables)
    print(f"σ alone, and with all free\n{sigmas(fisher)}")
    print(f"% on doubling\n{100 * (sigmas(fnl_fisher_matrix(finer)) / sigmas(fisher) - 1)}")
    if not count:
        return
    ksw, start = KSW.build(tables), time.process_time()
    gaussian, responses = draw_pairs(tables, count, rng=rng)
    print(f"{(time.process_time() - start) / count * 1e3:.1f} ms a sky")
    slopes, units = fisher @ ksw.slopes(gaussian, responses), np.outer(*[sigmas(fisher)[0]] * 2)
    show("Each shape's own KSW, in its σ, for 1 σ of each shape", slopes * units)
    print(f"The Fisher matrix in those units\n{fisher * units}")
    print("The joint KSW's scatter over σ", ksw(gaussian).std(axis=0) / ksw.fisher_sigma)
    power = np.einsum("lff->fl", tables.spectra)[:, 2:]
    added = auto_spectra(responses).mean(axis=0)[:, : len(power), 2:] / power
    print(f"% of C_ℓ at 2 σ, at the worst ℓ\n{400 * added.max(axis=(1, 2)) * sigmas(fisher) ** 2}")


def lens_for(lmax, fields):
    reach = default_reach(lmax, fields)
    packed = packed_lensing_spectra("planck2018", lmax, {}, reach=reach, hold="As")
    return Lens(LensingSpectra.unpack(packed, lmax), fields)


def twin_skies(lens, rng):
    """A lensed sky and the unlensed one that it was made from, each `(field, mode)`."""
    spectra = lens.spectra.unlensed[: lens.lmax + 1] * np.outer([1, 1, 0], [1, 1, 0])
    (plain,) = draw_coefficients(lens.of_fields(spectra)[None], rng=rng)
    (remapped,) = lens.remap(plain, np.zeros((0, *plain.shape)), rng=rng)
    missing = lens.of_fields(lens.spectra.lensed - lens.spectra.remapped)
    return remapped + lens.remainder(missing, rng=rng), plain


def band_errors(lens, edges, rng):
    """One lensed sky's power over CAMB's, less 1, `(field, band)`, freed of its twin's scatter."""
    lensed, plain = map(auto_spectra, twin_skies(lens, rng))
    camb = np.einsum("lff->fl", lens.of_fields(lens.spectra.lensed))
    unlensed = camb.copy()
    unlensed[: len(lens.added_power)] -= lens.added_power
    unlensed[len(lens.added_power) :] = 0
    modes = 2 * np.arange(lens.lmax + 1) + 1
    errors = (lensed - plain + unlensed - camb) / camb.clip(1e-30) * modes
    return np.add.reduceat(errors, edges, axis=1) / np.add.reduceat(modes, edges)


def spectra(lmax, fields, count, rng):
    lens, edges = lens_for(lmax, fields), np.linspace(2, lmax, 11).astype(int)[:-1]
    start = time.process_time()
    show(
        f"% off CAMB, in bands from {edges}",
        [100 * band_errors(lens, edges, rng) for _ in range(count)],
    )
    print(f"{(time.process_time() - start) / count:.2f} s a sky")
    remapped, lensed = lens.spectra.remapped[2:, 2, 2], lens.spectra.lensed[2:, 2, 2]
    print("The share of B that is remapped", (remapped / lensed)[edges - 2])


def predicted_shift(tables, lens, fisher_sigma):
    """The local f_NL that the ISW-lensing bispectrum of T imitates.

    That is ½ (L₂ + L₃ − L₁) C₂^Tφ C₃ + 5 permutations, with L = ℓ (ℓ + 1) and the lensed C.
    """
    whitening, local = whitened_bispectra(tables, None, lens.added_power)
    ell = np.arange(lens.lmax + 1.0)
    one, size = np.ones_like(ell), ell * (ell + 1)
    cross, power = lens.spectra.unlensed[: len(ell), 0, 2], lens.spectra.lensed[:, 0, 0]
    terms = [(one, size * cross, power), (one, cross, size * power), (-size, cross, power)]
    legs = np.concatenate(
        [np.transpose(terms)[:, None] * whitening[..., None], local.legs[:, :, [0, 1, 1]]], 3
    )
    overlaps = radial_fisher(legs, np.array([[0, 1, 2]]), rows=3)[0, :, 0, 3:]
    return overlaps.sum(axis=0) @ local.weights[0, 0] / 2 * fisher_sigma**2


def twins(lmax, fields, count, rng):
    lens, tables = lens_for(lmax, fields), RadialTables.compute("planck2018", lmax, fields)
    ksw = KSW.build(tables, None, lens.added_power)
    print("σ", ksw.fisher_sigma, "predicted", predicted_shift(tables, lens, ksw.fisher_sigma))
    show("KSW's shift", [np.subtract(*ksw(np.array(twin_skies(lens, rng)))) for _ in range(count)])


if __name__ == "__main__":
    np.set_printoptions(precision=3, suppress=True, linewidth=120)
    check = {"shapes": shapes, "spectra": spectra, "twins": twins}[sys.argv[1]]
    check(int(sys.argv[2]), sys.argv[3], int(sys.argv[4]), np.random.default_rng(1))
