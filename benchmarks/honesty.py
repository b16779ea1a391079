"""How often a trained model refuses honest maps, and how often it is wrong about spoiled ones.

python benchmarks/honesty.py RUN [SKIES]          false alarms, tapers, zeros and mistakes
python benchmarks/honesty.py RUN SKIES --finer    skies at nside 128, for a model of T

The skies are drawn afresh from the prior, by healpy, and go through `predict` as a user's files.
The intervals counted are those of the first parameter.
"""

import argparse
import tempfile
from pathlib import Path

import healpy as hp
import numpy as np

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.maps import MapOptions
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import cmb_spectra
from cmbforge.simulations.sphere.pixel_window import pixel_window

FINE_NSIDE, FINE_BEAM = 128, 60
SPOILED_SKIES = 500


def coefficients(spectra, rng):
    """healpy's a_ℓm with the covariance `(ℓ, field, field)`."""
    ell, m = hp.Alm.getlm(len(spectra) - 1)
    white = rng.standard_normal((spectra.shape[1], len(m), 2)) @ [1, 1j] / np.sqrt(2)
    white[:, m == 0] = np.sqrt(2) * white[:, m == 0].real
    variances, axes = np.linalg.eigh(spectra)
    root = axes * np.sqrt(variances.clip(0))[:, None]
    return np.einsum("mij,jm->im", root[ell], white)


def synthesise(alm, transfer, nside):
    alm = [hp.almxfl(row, window) for row, window in zip(alm, transfer, strict=True)]
    padded = [0 * alm[0]] * (len(alm) == 2) + alm
    maps = np.atleast_2d(hp.alm2map(padded if len(padded) > 1 else padded[0], nside))
    return hp.reorder(maps, r2n=True).reshape(len(maps), -1)[-len(alm) :]


def skies(simulator, count, rng):
    """Whole maps with the instrument's noise, and their parameters."""
    instrument, truth = simulator.instrument, simulator.priors.draw(count, rng=rng)
    spectra = simulator.sky.spectra(simulator.priors.named(truth))
    maps = np.array(
        [
            [synthesise(alm, channel.transfer, instrument.nside) for channel in instrument.channels]
            for alm in (coefficients(own, rng) for own in spectra)
        ]
    )
    for number, channel in enumerate(instrument.channels):
        for noise in channel.noise:
            maps[:, number] += noise.draw("test", np.arange(count), rng=rng)
    return maps, truth


def windows(mask):
    """What people multiply maps by, by name."""
    nside = hp.get_nside(mask)
    cells = np.array(hp.pix2vec(nside, np.arange(mask.size), nest=True))
    latitude = np.degrees(np.arcsin(cells[2]))

    def degrees_from(directions):
        return np.degrees(np.arccos((cells.T @ directions).max(axis=1).clip(-1, 1)))

    def ramp(degrees, width):
        return (1 - np.cos(np.pi * np.clip(degrees / width, 0, 1))) / 2

    cut = ~mask if not mask.all() else np.abs(latitude) < 3
    depth, spot = degrees_from(cells[:, cut]), degrees_from(hp.ang2vec([40], [60], True).T)
    smoothed = hp.smoothing(hp.reorder(1.0 - cut, n2r=True), fwhm=np.radians(5))
    return {
        "zero within 30° of the plane": np.abs(latitude) > 30,
        "zero in a hole of 10°": spot > 10,
        "zero in the south": latitude > 0,
        "mask apodised over 5°": ramp(depth, 5),
        "mask apodised over 10°": ramp(depth, 10),
        "mask apodised over 20°": ramp(depth, 20),
        "mask smoothed by 5°": hp.reorder(smoothed, r2n=True),
        "taper from 20° to 30° of the plane": ramp(np.abs(latitude) - 20, 10),
        "taper from the plane to 40°": ramp(np.abs(latitude), 40),
        "taper from the plane to 60°": ramp(np.abs(latitude), 60),
        "halved within 30° of the plane": np.where(np.abs(latitude) < 30, 0.5, 1),
        "taper over 30° about the poles": ramp(90 - np.abs(latitude), 30),
        "soft hole of 70°": ramp(spot, 70),
        "the north dimmed by 20%": 1 - 0.2 * ramp(latitude + 10, 20),
        "times |sin b|^¼": np.abs(cells[2]) ** 0.25,
    }


def spoiled(model, simulator, rng):
    maps, truth = skies(simulator, SPOILED_SKIES, rng)
    for name, window in windows(simulator.instrument.mask).items():
        yield name, maps * window, truth
    if simulator.instrument.fields == "QU":
        yield "U of the other sign", maps * [[1], [-1]], truth
        yield "Q and U swapped", maps[:, :, ::-1], truth
    if channels := [c for c in model.experiment.instrument.channels if c.noise.knee]:
        knees = [f"instrument.channels.{n}.noise.knee=22" for n in range(len(channels))]
        other = build_simulator(load_experiment(model.experiment, knees), dict(model.tables))
        yield "a knee of 22", *skies(other, SPOILED_SKIES, rng)


def finer(model, count, rng):
    sky, lmax = model.experiment.sky, 3 * FINE_NSIDE - 1
    spectrum = cmb_spectra(sky.cosmology, lmax, {}, hold="As", lensing=False)[:, :1, :1]
    transfer = hp.gauss_beam(np.radians(FINE_BEAM / 60), lmax) * pixel_window(FINE_NSIDE, lmax)[:1]
    truth = model.estimator.priors.draw(count, rng=rng)
    maps = [synthesise(coefficients(a * spectrum, rng), transfer, FINE_NSIDE) for (a,) in truth]
    return np.array(maps, np.float32)[:, None], truth


def report(name, model, maps, truth, beam=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "maps.npy"
        np.save(path, maps.reshape(len(maps), -1, maps.shape[-1]).astype(np.float32))
        try:
            found = [
                p.parameters for p in predict(model, path, MapOptions("uK", "nested", None, beam))
            ]
        except InputError:
            found = [None] * len(maps)
    pairs = zip(found, truth[:, 0], strict=True)
    rows = [(next(iter(own.values())), true) for own, true in pairs if own]
    inside = {
        level: sum(own[f"interval_{level}"][0] < x < own[f"interval_{level}"][1] for own, x in rows)
        for level in (68, 95)
    }
    cover = " and ".join(f"{count / len(rows):.1%}" for count in inside.values()) if rows else "–"
    refused, missed = 1 - len(rows) / len(maps), (len(rows) - inside[95]) / len(maps)
    print(f"| {name} | {refused:.2%} | {missed:.1%} | {cover} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("skies", type=int, nargs="?", default=2000)
    parser.add_argument("--finer", action="store_true")
    arguments, rng = parser.parse_args(), np.random.default_rng(1)
    model = load_model(arguments.run)
    print("| maps | refused | answered, and outside 95% | the answered cover |")
    if arguments.finer:
        report("from nside 128", model, *finer(model, arguments.skies, rng), FINE_BEAM)
        return
    simulator = build_simulator(model.experiment, model.tables)
    report("honest", model, *skies(simulator, arguments.skies, rng))
    for name, maps, truth in spoiled(model, simulator, rng):
        report(name, model, maps, truth)


if __name__ == "__main__":
    main()
