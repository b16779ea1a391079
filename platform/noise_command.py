"""`cmbforge noise`: the noise spectrum and variance map of two half-ring maps."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.files.half_rings import half_difference, named_spectra
from cmbforge.platform.files.limits import MAX_LMAX
from cmbforge.platform.files.map_facts import MapFacts, options_from
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_sources import MapSource, Origin, origin_of
from cmbforge.platform.files.map_values import open_array
from cmbforge.platform.files.maps import fields_in
from cmbforge.platform.files.writing import SIGNATURE, sign, signature_of, write_map, write_spectra
from cmbforge.platform.folders import as_path, is_local
from cmbforge.platform.folders.whole_files import whole_file
from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.half_rings import local_variance


@dataclass(frozen=True, repr=False)
class NoiseMeasurement(Shown):
    """The noise of the mean of two half maps.

    Attributes:
        spectra: N_ℓ in µK² by name ("TT", "EE", "BB"), each from ℓ = 0. An experiment takes the
            dict as the `path` of `instrument.noise.spectrum`.
        fsky: The share of the sky that it was measured on.
        variance: Each cell's variance in µK², `(field, cell)`, NESTED, in the halves' own frame.
        table: The file of the spectra. Like the next two, it is None if nothing was written.
        plot: The figure of the spectra.
        variance_map: The FITS file of the variance.
    """

    spectra: dict[str, Array]
    fsky: float
    variance: Array
    table: Path | None = None
    plot: Path | None = None
    variance_map: Path | None = None

    def _shown(self) -> Summary:
        rows = [
            (name, f"{np.rad2deg(np.sqrt(spectrum[2:].mean())) * 60:.3g} µK·arcmin on average")
            for name, spectrum in self.spectra.items()
        ]
        title = f"Noise at nside {nside_of(self.variance)}, on {self.fsky:.0%} of the sky"
        return title, rows, [f"Written to {self.table}."] if self.table else []


def measure_noise(
    half1: MapSource,
    half2: MapSource,
    out: Path | str | None = None,
    *,
    mask: MapSource | None = None,
    mask_columns: tuple[str, ...] | None = None,
    options: MapOptions = NO_OPTIONS,
    **facts: Unpack[MapFacts],
) -> NoiseMeasurement:
    """Measure a noise spectrum and a variance map from the half difference (d₁ − d₂) / 2.

    Args:
        half1: The map from one half of the data: a file, or an array `(cell,)` or `(field, cell)`.
        half2: That from the other half, on the same grid.
        out: A file for the table of N_ℓ. A plot and the variance map go beside it. No file is
            replaced but an earlier result for the same halves.
        mask: 1 where the sky is kept and 0 where it is cut. An array is laid out as the halves are.
        mask_columns: Which masks to use, of a file that has several.
        options: The `facts` as one object, in place of them.
        **facts: What no header says, as in `MapFacts`. Arrays need `unit` and `ordering`.

    Returns:
        The spectra up to ℓ = 3 nside − 1, corrected for the mask, and the variance of each cell.

    Raises:
        InputError: If a map cannot be read, the halves are on different grids or are the same, or
            a file would be lost.
    """
    (options,) = options_from(facts, options).for_channels(1)
    halves = origin_of(half1, "the first half"), origin_of(half2, "the second half")
    files = None if out is None else _Outputs.at(out, halves, mask)
    fields = fields_in(halves[0], options)
    difference, kept = half_difference(*halves, fields, mask, options, mask_columns)
    fields, frame = difference.fields, difference.frame
    spectra = named_spectra(difference, kept, min(3 * nside_of(kept) - 1, MAX_LMAX))
    variance = local_variance(difference.maps[0], kept)
    del difference  # room for the copies that writing makes
    if files is None:
        return NoiseMeasurement(spectra, float(kept.mean()), variance)
    table, plot, variance_map, signature = files
    write_map(variance_map, variance, fields, "uK_CMB^2", frame=frame, signature=signature)
    _plot(spectra, plot, signature)
    write_spectra(table, spectra, signature=signature)
    return NoiseMeasurement(spectra, float(kept.mean()), variance, table, plot, variance_map)


class _Outputs(NamedTuple):
    table: Path
    plot: Path
    variance_map: Path
    signature: str

    @classmethod
    def at(cls, out: Path | str, halves: Sequence[Origin], mask: MapSource | None) -> _Outputs:
        """The files for `out`, once it is seen that writing them loses nothing."""
        table = Path(os.path.expanduser(out))  # noqa: PTH111  (keeps ~nobody)
        if not is_local(as_path(out)):
            raise InputError(f"{out} is not on this machine; give a file name such as noise.txt.")
        if table.is_dir() or table.suffix.lower() in (".png", ".npy", ".gz"):
            raise InputError(f"{table} cannot hold a table; give a file name such as noise.txt.")
        paths = table, table.with_suffix(".png"), table.with_name(f"{table.stem}_variance.fits")
        signature = sign(*sorted(_known_by(half, table.parent) for half in halves))
        inputs = {as_path(each) for each in (*halves, mask) if isinstance(each, str | Path)}
        for path in paths:
            if as_path(path) in inputs or not _may_replace(path, signature):
                raise InputError(
                    f"{path} exists and is no earlier result for these halves; choose another "
                    "--out."
                )
        return cls(*paths, signature)


def _known_by(half: Origin, folder: Path) -> bytes:
    """A file as seen from the results, so that a project's folder can be moved, or the values."""
    if isinstance(half, Path):
        return os.fsencode(os.path.relpath(as_path(half).path, as_path(folder).path))
    return hashlib.sha256(np.ascontiguousarray(open_array(half)).data).digest()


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
