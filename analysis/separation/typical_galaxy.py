"""The parametric foregrounds that stand for a Galaxy at the centre of its prior."""

import numpy as np
from numpy.polynomial import Polynomial, legendre

from cmbforge.analysis.separation.parametric import PIVOT_ELL, ParametricForegrounds
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.instrument.observing import Instrument

FAINTEST = 1e-6  # of an amplitude or an rms that is set to 0


def central_point(model: ParametricForegrounds, instrument: Instrument, read: range) -> Array:
    """A point of the model, `(parameter,)`, whose moments are matched on the multipoles `read`.

    Raises:
        Withheld: Unless the only foreground has the nuisances of a `Galaxy`.
    """
    galaxy, *others = instrument.foregrounds
    centre = {name: prior.centre for name, prior in galaxy.nuisances.items()}
    if others or not {"dust_index_rms", "synchrotron_index_rms"} <= centre.keys():
        raise Withheld("the foregrounds are not one Galaxy, and their cost cannot be counted")
    point: Array = model.centre.copy()
    named = model.named(point)
    for number, prefix in enumerate(["dust_", "synchrotron_"]):
        own = {k.removeprefix(prefix): v for k, v in centre.items() if k.startswith(prefix)}
        over_b = {"T": own["e_to_b"] * own.get("t_to_e", 0), "E": own["e_to_b"], "B": 1}
        amplitudes = [own["amplitude"] * over_b[f] for f in HARMONIC_FIELDS[instrument.fields]]
        named["log_amplitude"][number] = _log(amplitudes)
        height, tilt = moment_spectrum(own["slope"], own["index_slope"], instrument.lmax, read)
        named["slope"][number], named["moment_slope"][number] = own["slope"], tilt
        named["index"][number] = own["index"]
        named["curvature"][number] = own["curvature"] + own["index_rms"] ** 2 / 2
        named["log_index_rms"][number] = _log(own["index_rms"]) + height / 2
        named["log_second_moment"][number] = -height / 2
        if "temperature" in own:
            named["log_temperature"][:] = _log(own["temperature"])
            named["log_temperature_rms"][:] = _log(own["temperature_rms"]) + height / 2
    named["correlation"][:] = np.arctanh(np.clip(centre["correlation"], -0.999, 0.999))
    return point


def moment_spectrum(slope: float, index_slope: float, lmax: int, read: range) -> Array:
    """The spectrum of an emitter times a field of unit variance, over the emitter's own.

    The correlation function of such a product is the product of theirs. Both count as scalars.

    Args:
        slope: Of the emitter's D_ℓ.
        index_slope: Of the field's C_ℓ, in ℓ + 1.
        lmax: At which both stop.
        read: The multipoles on which a power law is fitted to the ratio.

    Returns:
        Its logarithm at ℓ = 80, and its slope.
    """
    ell = np.arange(lmax + 1)
    cosines, weights = legendre.leggauss(2 * lmax)
    polynomials = legendre.legvander(cosines, lmax)
    emitter = (ell > 1) * ell.clip(1) ** (slope - 1) / (ell + 1)
    field = (2 * ell + 1) * (ell + 1.0) ** index_slope
    product = (polynomials @ ((2 * ell + 1) * emitter)) * (polynomials @ field / field.sum())
    moment, own = weights * product @ polynomials / 2, ell[max(read.start, 2) : read.stop]
    ratio = np.log(moment[own] / emitter[own])
    return np.asarray(Polynomial.fit(np.log(own / PIVOT_ELL), ratio, 1).convert().coef)


def _log(values: float | list[float]) -> Array:
    return np.asarray(np.log(np.maximum(values, FAINTEST)))
