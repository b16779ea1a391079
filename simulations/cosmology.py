"""Named cosmologies, and their CMB spectra from CAMB."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Literal

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

Cosmology = str | Mapping[str, float]
Hold = Literal["As", "As_exp_minus_2tau"]

VARIABLE_PARAMETERS = ("tau", "ns", "r", "H0", "ombh2", "omch2")

COSMOLOGIES: dict[str, dict[str, float]] = {
    # The best fit to Planck 2018 TT,TE,EE+lowE+lensing.
    "planck2018": {
        "H0": 67.32117,
        "ombh2": 0.0223828,
        "omch2": 0.1201075,
        "tau": 0.05430842,
        "As": 2.100549e-9,
        "ns": 0.9660499,
        "r": 0.0,
        "mnu": 0.06,
        "nnu": 3.046,
    },
    # WMAP5+BAO+SN, as in Nagarajappa & Ma (2024), section 2.2.
    "wmap5": {
        "H0": 70.1,
        "ombh2": 0.02256,
        "omch2": 0.1143,
        "tau": 0.084,
        "As": 2.457e-9,
        "ns": 0.96,
        "r": 0.0,
        "mnu": 0.0,
        "pivot_scalar": 0.002,
        "pivot_tensor": 0.002,
    },
}


def resolve_cosmology(cosmology: Cosmology) -> dict[str, float]:
    """The keywords of `camb.set_params` for a name, or for changes to `planck2018`."""
    if isinstance(cosmology, str):
        if cosmology not in COSMOLOGIES:
            raise InputError(
                f"There is no cosmology named {cosmology!r}: "
                f"use {' or '.join(COSMOLOGIES)}, or give CAMB parameters."
            )
        return dict(COSMOLOGIES[cosmology])

    import camb

    known = camb.get_valid_numerical_params()
    by_lower_case = {name.lower(): name for name in sorted(known)}
    for name in cosmology:
        if name not in known:
            nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0)[0]
            raise InputError(
                f"CAMB has no parameter {name!r}: did you mean {by_lower_case[nearest]!r}?"
            )
    return COSMOLOGIES["planck2018"] | dict(cosmology)


@contextmanager
def camb_parameters(settings: Mapping[str, float]) -> Iterator[Any]:
    """CAMB's parameter object. A failure of CAMB inside the block becomes an `InputError`."""
    import camb

    # CAMB's Fortran may end the whole process on these, instead of raising.
    for name, value in settings.items():
        positive = name in ("H0", "ombh2", "As")
        non_negative = name in ("omch2", "tau", "r", "mnu")
        if not np.isfinite(value) or (positive and value <= 0) or (non_negative and value < 0):
            raise InputError(f"{name} = {value:g} is not physical: use a finite, positive value.")
    try:
        yield camb.set_params(**settings)
    except (camb.CAMBError, camb.CAMBValueError, camb.CAMBUnknownArgumentError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise _unsolvable(settings, reason) from error


def cmb_spectra(
    cosmology: Cosmology, lmax: int, values: Mapping[str, float], *, hold: Hold, lensing: bool
) -> Array:
    """The TEB covariance `(lmax + 1, 3, 3)` in µK², zero at ℓ < 2.

    `values` replaces any of `VARIABLE_PARAMETERS`, and `hold` says what keeps the cosmology's
    value as τ moves. Tensors follow the single-field consistency relation. Without `lensing`,
    B holds tensors alone. TT, TE and EE are good to about 0.1%, and lensing B to about 1%.
    """
    import camb

    for name in values:
        if name not in VARIABLE_PARAMETERS:
            raise InputError(f"{name!r} cannot vary: use one of {', '.join(VARIABLE_PARAMETERS)}.")
    fiducial = resolve_cosmology(cosmology)
    settings = fiducial | {name: float(value) for name, value in values.items()}
    if hold == "As_exp_minus_2tau":
        settings["As"] *= float(np.exp(2 * (settings["tau"] - fiducial["tau"])))

    with camb_parameters(settings) as parameters:
        _set_accuracy(parameters, lmax, lensing)
        results = camb.get_results(parameters)
        read = results.get_total_cls if lensing else results.get_unlensed_total_cls
        tt, ee, bb, te = read(lmax, CMB_unit="muK", raw_cl=True).T

    spectra = np.zeros((lmax + 1, 3, 3))
    spectra[:, 0, 0], spectra[:, 1, 1], spectra[:, 2, 2] = tt, ee, bb
    spectra[:, 0, 1] = spectra[:, 1, 0] = te
    if not np.isfinite(spectra).all():
        raise _unsolvable(settings, "its spectra are not finite")
    return spectra


def _set_accuracy(parameters: Any, lmax: int, lensing: bool) -> None:
    """The cheapest settings that reach 0.1%: CAMB's defaults are 0.7% off in TT near ℓ = 15."""
    parameters.DoLensing = lensing
    if lensing:
        # Lensing B on the largest scales is made from E and the potential at ℓ of 1000 and more.
        parameters.set_for_lmax(max(2500, lmax + 500), lens_potential_accuracy=1)
    else:
        parameters.NonLinear = "NonLinear_none"
        parameters.max_l = lmax + 100
        parameters.max_eta_k = max(2000, 3 * parameters.max_l)
        parameters.Accuracy.lSampleBoost = 50 if lmax < 200 else 2
    parameters.WantTensors = parameters.InitPower.r != 0
    parameters.max_l_tensor = lmax + 100
    parameters.max_eta_k_tensor = max(2000, 3 * parameters.max_l_tensor)
    parameters.Accuracy.TimeStepBoost = 2
    parameters.Accuracy.IntkAccuracyBoost = 2
    parameters.Accuracy.SourcekAccuracyBoost = 2


def _unsolvable(settings: Mapping[str, float], reason: str) -> InputError:
    changes = min(
        (
            [f"{name} = {value:g}" for name, value in settings.items() if named.get(name) != value]
            for named in COSMOLOGIES.values()
        ),
        key=len,
    )
    return InputError(
        f"CAMB cannot solve the cosmology with {', '.join(changes)} ({reason}): "
        "use values, or a prior, nearer to the measured ones."
    )
