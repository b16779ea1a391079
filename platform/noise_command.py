"""`cmbforge noise`: the noise spectrum and variance map of two half-ring maps."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmbforge.platform.files.half_rings import half_difference, named_spectra
from cmbforge.platform.files.limits import MAX_LMAX
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.maps import fields_in
from cmbforge.platform.files.writing import SIGNATURE, sign, signature_of, write_map, write_spectra
from cmbforge.platform.folders import as_path, is_local
from cmbforge.platform.folders.whole_files import whole_file
from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.half_rings import local_variance


@dataclass(frozen=True)
class NoiseMeasurement:
    """N_ℓ in µK² by name ("TT", "EE", "BB"), the sky it was measured on, and the files written."""

    spectra: dict[str, Array]
    fsky: float
    table: Path
    plot: Path
    variance_map: Path


def measure_noise(
    half1: Path | str,
    half2: Path | str,
    out: Path | str,
    *,
    mask: Path | str | None = None,
    mask_columns: tuple[str, ...] | None = None,
    options: MapOptions = NO_OPTIONS,
) -> NoiseMeasurement:
    """Write N_ℓ of (d₁ − d₂) / 2 to `out`, and a plot and a variance map beside it.

    `mask_columns` picks among the masks of one file. No file is replaced but an earlier result for
    the same two halves.
    """
    table = Path(os.path.expanduser(out))  # noqa: PTH111  (keeps ~nobody)
    if not is_local(as_path(out)):
        raise InputError(f"{out} is not on this machine; give a file name such as noise.txt.")
    if table.is_dir() or table.suffix.lower() in (".png", ".npy", ".gz"):
        raise InputError(f"{table} cannot hold a table; give a file name such as noise.txt.")
    plot, variance_map = table.with_suffix(".png"), table.with_name(f"{table.stem}_variance.fits")
    # As seen from the results, so that a project's folder can be moved.
    halves = sorted(
        os.path.relpath(as_path(half).path, as_path(table.parent).path) for half in (half1, half2)
    )
    signature = sign(*map(os.fsencode, halves))
    inputs = {as_path(path) for path in (half1, half2, mask) if path is not None}
    for path in (table, plot, variance_map):
        if as_path(path) in inputs or not _may_replace(path, signature):
            raise InputError(
                f"{path} exists and is no earlier result for these halves; choose another --out."
            )

    fields = fields_in(half1, options)
    difference, kept = half_difference(half1, half2, fields, mask, options, mask_columns)
    fields, frame = difference.fields, difference.frame
    lmax = min(3 * nside_of(kept) - 1, MAX_LMAX)
    spectra = named_spectra(difference, kept, lmax)
    variance = local_variance(difference.maps[0], kept)
    del difference  # room for the copies that writing makes
    write_map(variance_map, variance, fields, "uK_CMB^2", frame=frame, signature=signature)
    _plot(spectra, plot, signature)
    write_spectra(table, spectra, signature=signature)
    return NoiseMeasurement(spectra, float(kept.mean()), table, plot, variance_map)


def _may_replace(path: Path, signature: str) -> bool:
    """An empty file holds nothing to lose, and a bare signature names no halves to tell by."""
    if not os.path.lexists(path) or (path.is_file() and path.stat().st_size == 0):
        return True
    return signature_of(path) in (signature, SIGNATURE)


def _plot(spectra: dict[str, Array], path: Path, signature: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, spectrum in spectra.items():
        axes.loglog(np.arange(2, len(spectrum)), spectrum[2:], linewidth=0.8, label=name)
    axes.set(xlabel=r"$\ell$", ylabel=r"$N_\ell$ [µK²]", title="Half-ring half-difference noise")
    axes.legend()
    with whole_file(path) as partial:
        figure.savefig(partial, format="png", dpi=150, metadata={"Software": signature})
