"""How a model that cleans fares on skies that other code made.

python benchmarks/galaxies.py RUN FOLDER [--skies N] [--classical]   each pair of PySM's Galaxies
python benchmarks/galaxies.py RUN FOLDER --spoiled                   skies beyond the prior
python benchmarks/galaxies.py RUN FOLDER --louder                    noise 20% above the model's

FOLDER has PySM's d1, d2, s1 and s2 at 30, 100 and 353 GHz. CAMB gives the spectra, and healpy the
CMB and the noise. Every case has the same CMBs and noises, and goes through `predict`.
"""

import argparse
from functools import cache
from itertools import product
from pathlib import Path

import camb
import healpy as hp
import numpy as np

import cmbforge

FILES = {"d1": "check1therm", "d2": "check6therm", "s1": "check2synch", "s2": "check7synch"}
GIVEN_GHZ = np.array([30, 100, 353])
TAU, TENSORS, LENSING_LEFT = 0.0544, 0.01, 0.45
PLANCK = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "As": 2.1e-9, "ns": 0.9649, "mnu": 0.06}


def cmb_per_rj(ghz):
    x = ghz / 56.79
    return np.expm1(x) ** 2 / (x**2 * np.exp(x))


class Skies:
    """RING maps `(channel, field, cell)` in µK_CMB, as a model's instrument would make them."""

    def __init__(self, experiment, folder):
        self.folder, self.nside, self.lmax = folder, experiment.sky.nside, experiment.sky.band_limit
        self.channels, self.splits = (
            experiment.instrument.all_channels,
            experiment.instrument.splits,
        )
        self.ghz = np.array([channel.frequency_ghz for channel in self.channels])
        self.lensing = LENSING_LEFT if "a_lens" in experiment.sky.nuisance else 1
        options = {"tau": TAU, "r": 1, "nt": 0, "WantTensors": True, "lens_potential_accuracy": 1}
        parameters = camb.set_params(**PLANCK, **options, lmax=2500)
        self.theory = camb.get_results(parameters).get_cmb_power_spectra(
            CMB_unit="muK", raw_cl=True
        )
        self.galaxy = cache(self._galaxy)

    def _seen(self, each):
        """From each channel's E and B."""
        maps = []
        for channel, alm in zip(self.channels, each, strict=True):
            beam = hp.gauss_beam(np.radians(channel.beam_arcmin / 60), self.lmax, pol=True)[:, 1]
            maps.append(self._synthesise([hp.almxfl(own, beam) for own in alm]))
        return np.array(maps, np.float32)

    def _synthesise(self, alm):
        return hp.alm2map_spin(alm, self.nside, 2, self.lmax)

    def _draw(self, spectra):
        return [hp.synalm(own[: self.lmax + 1], self.lmax) for own in spectra]

    def _galaxy(self, name):
        """A parabola in ln ν through the three maps, each over a typical law."""

        def law(ghz):
            return ghz**2.54 / np.expm1(0.048 * ghz / 20) if name[0] == "d" else ghz**-3.0

        paths = (Path(self.folder, f"{FILES[name]}_{ghz}p0_64.fits") for ghz in GIVEN_GHZ)
        maps = np.array([hp.read_map(path, field=None) for path in paths], float)
        alm = np.array([hp.map2alm(own, self.lmax)[1:] for own in maps])
        weights = np.vander(np.log(self.ghz), 3) @ np.linalg.inv(np.vander(np.log(GIVEN_GHZ), 3))
        weights *= (law(self.ghz) * cmb_per_rj(self.ghz))[:, None] / law(GIVEN_GHZ)
        return self._seen(np.tensordot(weights, alm, 1))

    def cmb(self, kind, factors):
        return self._seen([self._draw(self.theory[kind].T[1:3] * factors)] * len(self.channels))

    def emitter(self, colour):
        """A Gaussian one with D_ℓ^BB = 0.01 µK² where `colour` is 1: 15 times that of r = 0.01."""
        ell = np.arange(self.lmax + 1)
        spectrum = 0.01 * 2 * np.pi / (ell * (ell + 1)).clip(1) * (ell > 1)
        alm = np.array(self._draw([2 * spectrum, spectrum]))
        return self._seen([own * alm for own in colour])

    def noise(self):
        maps, ell = [], np.arange(self.lmax + 1)
        for noise in (channel.noise for channel in self.channels):
            depth = noise.uk_arcmin * self.splits**0.5
            own = np.random.randn(2, 12 * self.nside**2)  # noqa: NPY002  (healpy's stream)
            own *= depth / hp.nside2resol(self.nside, arcmin=True)
            if noise.knee:
                excess = np.radians(depth / 60) ** 2 * (noise.knee / ell.clip(1)) ** noise.slope
                own += self._synthesise(self._draw([excess * (ell > 1)] * 2))
            maps.append(own)
        return np.array(maps, np.float32)


def spoiled(skies, maps):
    """The name and the maps of each flaw, for `(sample, channel, field, cell)`."""
    ghz = skies.ghz
    low, middle, high = (np.abs(np.log(ghz / own)).argmin() for own in (93, 145, 280))
    for channel in (2, low, middle, high):
        yield (
            f"a gain of 1.05 at {ghz[channel]:g} GHz",
            maps * np.where(ghz == ghz[channel], 1.05, 1)[:, None, None],
        )
    for source, target in [(1, low), (middle, low), (high, low), (high, middle)]:
        mixed = maps.copy()
        mixed[:, target] += 0.01 * maps[:, source]
        yield f"1% of {ghz[source]:g} in {ghz[target]:g} GHz", mixed
    colours = {
        "spinning dust": 30 * np.exp(-2 * np.log(ghz / 30) ** 2),
        "a line at 93 GHz": 1.0 * (ghz == ghz[low]),
        **{f"T_RJ as ν^{index}": (ghz / 93) ** index for index in (-2.1, -1, 0, 0.7)},
    }
    for name, colour in colours.items():
        yield f"a third emitter: {name}", maps + skies.emitter(colour * cmb_per_rj(ghz))


def read(model, maps, classical=False):
    rows = maps.reshape(len(maps), -1, maps.shape[-1])
    options = {"unit": "uK", "ordering": "ring", "force": True, "classical": classical}
    return cmbforge.predict(model, rows, **options)


def show(case, found, truth):
    """For each estimator and parameter. A wrong answer is over 3 of its σ from the truth."""
    answered = np.array([each.in_distribution for each in found])
    for method in ["network", *found[0].classical]:
        for name in found[0].parameters:
            own = [(each.classical.get(method) or each.parameters)[name] for each in found]
            error = np.array([each["mean"] for each in own]) - truth[name]
            sigma = np.array([each["sigma"] for each in own])
            low, high = np.transpose([each["interval_95"] for each in own])
            wrong = (np.abs(error) > 3 * sigma) & (answered | (method != "network"))
            limits = [each.get("upper_limit_95", each["interval_95"][1]) for each in own]
            held = (low <= truth[name]) & (truth[name] <= high)
            edge = (
                f"limit {1e3 * np.median(limits):.2f}"
                if not truth[name]
                else f"in 95% {held.mean():.0%}"
            )
            print(
                f"{case:36} {method:15} {name:4} in 1e-3: bias {1e3 * error.mean():+6.2f}, rms "
                f"{1e3 * np.sqrt(np.mean(error**2)):5.2f}, σ {1e3 * sigma.mean():5.2f}, {edge}; "
                f"wrong {wrong.mean():.1%}, answered {answered.mean():.1%}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run")
    parser.add_argument("folder")
    parser.add_argument("--skies", type=int, default=100)
    for flag in ("--classical", "--spoiled", "--louder"):
        parser.add_argument(flag, action="store_true")
    given = parser.parse_args()
    model = cmbforge.load_model(given.run)
    skies, each = Skies(model.experiment, given.folder), range(given.skies)
    np.random.seed(1)  # noqa: NPY002
    scalars = np.array([skies.cmb("lensed_scalar", [[1], [skies.lensing]]) for _ in each])
    noise = np.array([skies.noise() for _ in each])
    tensors = np.array([skies.cmb("tensor", 1) for _ in each])

    def sky(dust, synchrotron, r):
        return scalars + noise + r**0.5 * tensors + skies.galaxy(dust) + skies.galaxy(synchrotron)

    # Half of the prior, where that ends at the usual value.
    top = min(TENSORS, model.estimator.priors["r"].centre)
    if given.spoiled:
        for name, maps in spoiled(skies, sky("d1", "s1", top)):
            show(name, read(model, maps), {"r": top, "tau": TAU})
    elif given.louder:
        found = [read(model, sky("d1", "s1", top) + more * noise) for more in (0, 0.2)]
        for name, own in zip(["the model's noise", "20% more"], found, strict=True):
            show(name, own, {"r": top, "tau": TAU})
        quiet, loud = (np.array([each.parameters["r"]["mean"] for each in own]) for own in found)
        shifts = (loud - quiet) / np.mean([each.parameters["r"]["sigma"] for each in found[0]])
        print(f"r moves by {shifts.mean():.2f} ± {shifts.std() / len(shifts) ** 0.5:.2f} σ")
    else:
        for dust, synchrotron, r in product(("d1", "d2"), ("s1", "s2"), (0, top)):
            found = read(model, sky(dust, synchrotron, r), given.classical)
            show(f"{dust} + {synchrotron}, r = {r}", found, {"r": r, "tau": TAU})


if __name__ == "__main__":
    main()
