"""Named cosmologies, and their CMB spectra from CAMB."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import product
from typing import Any, Literal

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

Cosmology = str | Mapping[str, float]
Hold = Literal["As", "As_exp_minus_2tau"]

VARIABLE_PARAMETERS = {
    "tau": (0.01, 0.2),
    "ns": (0.8, 1.2),
    "r": (0.0, 1.0),
    "H0": (50.0, 90.0),
    "ombh2": (0.015, 0.03),
    "omch2": (0.08, 0.2),
}
"""What may have a prior, each with a range that is known to work. Wider ones often do."""

STAND_INS = {"H0": ("cosmomc_theta", "thetastar"), "tau": ("zrei",)}
"""Other ways to set a parameter. Each replaces the value that a named cosmology gives it."""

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
            # A far match, as omk for Omega_m, is another quantity.
            close = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.8)
            cure = f"convert it to {', '.join(COSMOLOGIES['planck2018'])} or another of CAMB's."
            if close:
                cure = f"did you mean {by_lower_case[close[0]]!r}?"
            raise InputError(f"CAMB has no parameter {name!r}: {cure}")
    inherited = dict(COSMOLOGIES["planck2018"])
    for name, stand_ins in STAND_INS.items():
        given = [key for key in (name, *stand_ins) if key in cosmology]
        if len(given) > 1:
            raise InputError(f"In the cosmology, {' and '.join(given)} each set {name}: keep one.")
        if given and name not in given:
            del inherited[name]
    return inherited | dict(cosmology)


def check_priors(cosmology: Cosmology, bounds: Mapping[str, tuple[float, float]]) -> None:
    """Refuse, before any spectrum is computed, a prior with a corner that CAMB cannot solve."""
    for corner in product(*bounds.values()):
        settings = _with_values(cosmology, dict(zip(bounds, corner, strict=True)))
        _check(settings, reionised="tau" in bounds)


@contextmanager
def camb_parameters(settings: Mapping[str, float]) -> Iterator[Any]:
    """CAMB's parameter object. A failure of CAMB inside the block becomes an `InputError`."""
    import camb

    _check(settings)
    with _explained(settings):
        yield camb.set_params(**settings)


def cmb_spectra(
    cosmology: Cosmology,
    lmax: int,
    values: Mapping[str, float],
    *,
    hold: Hold,
    lensing: bool,
    lensing_b: bool = True,
    tensors: bool = True,
) -> Array:
    """The TEB covariance `(lmax + 1, 3, 3)` in µK², zero at ℓ < 2.

    `values` replaces any of `VARIABLE_PARAMETERS`, and `hold` says what keeps the cosmology's
    value as τ moves. Tensors follow the single-field consistency relation, and without `tensors`
    r is 0. Without `lensing`, or without `lensing_b`, B holds tensors alone. TT, TE and EE are good
    to about 0.1%, and lensing B to about 1%.
    """
    import camb

    settings = _held(cosmology, values if tensors else {**values, "r": 0.0}, hold)
    with camb_parameters(settings) as parameters:
        _set_accuracy(parameters, lmax, lensing)
        results = camb.get_results(parameters)
        read = results.get_total_cls if lensing else results.get_unlensed_total_cls
        columns = read(lmax, CMB_unit="muK", raw_cl=True)
        if not lensing_b:
            columns[:, 2] = results.get_unlensed_total_cls(lmax, CMB_unit="muK", raw_cl=True)[:, 2]
    return _covariance(columns, settings)


def tensor_spectra(
    cosmology: Cosmology, lmax: int, values: Mapping[str, float], *, hold: Hold
) -> Array:
    """`cmb_spectra` of the tensors alone, divided by r. Through their tilt, it depends on r."""
    import camb

    r = max(values["r"], 1e-9)
    settings = _held(cosmology, {**values, "r": r}, hold)
    with camb_parameters(settings) as parameters:
        _set_accuracy(parameters, lmax, lensing=False)
        parameters.WantScalars = False
        # A quarter of the time, for a change of 0.02%.
        parameters.Accuracy.TimeStepBoost = parameters.Accuracy.IntkAccuracyBoost = 1
        columns = camb.get_results(parameters).get_tensor_cls(lmax, CMB_unit="muK", raw_cl=True)
    return _covariance(columns / r, settings)


def lensing_b_spectra(
    cosmology: Cosmology, lmax: int, values: Mapping[str, float], *, hold: Hold
) -> Array:
    """`cmb_spectra` with nothing in it but the B that lensing makes of the scalars' E."""
    spectra = cmb_spectra(cosmology, lmax, values, hold=hold, lensing=True, tensors=False)
    spectra[:, :2, :2] = 0
    return spectra


def lensed_run(cosmology: Cosmology, lmax: int, values: Mapping[str, float], hold: Hold) -> Any:
    """CAMB's results for scalar modes, as `cmb_spectra` has them with `lensing`."""
    import camb

    with camb_parameters(_held(cosmology, {**values, "r": 0.0}, hold)) as parameters:
        _set_accuracy(parameters, lmax, lensing=True)
        return camb.get_results(parameters)


def lensing_reach(lmax: int) -> int:
    """The last multipole of E and of the potential that lensed spectra up to `lmax` draw on."""
    return max(2500, lmax + 1500)


def covariance_of(columns: Array) -> Array:
    """From CAMB's columns TT, EE, BB and TE to `(ℓ, 3, 3)`."""
    spectra: Array = columns[:, :3, None] * np.eye(3)
    spectra[:, 0, 1] = spectra[:, 1, 0] = columns[:, 3]
    return spectra


def _held(cosmology: Cosmology, values: Mapping[str, float], hold: Hold) -> dict[str, float]:
    settings = _with_values(cosmology, values)
    if hold == "As_exp_minus_2tau":
        change = _optical_depth(settings) - _optical_depth(resolve_cosmology(cosmology))
        settings["As"] *= float(np.exp(2 * change))
    return settings


def _covariance(columns: Array, settings: Mapping[str, float]) -> Array:
    if not np.isfinite(columns).all():
        raise _unsolvable(settings, "its spectra are not finite")
    return covariance_of(columns)


def _with_values(cosmology: Cosmology, values: Mapping[str, float]) -> dict[str, float]:
    fiducial = resolve_cosmology(cosmology)
    for name in values:
        if name not in VARIABLE_PARAMETERS:
            raise InputError(f"{name!r} cannot vary: use one of {', '.join(VARIABLE_PARAMETERS)}.")
        for stand_in in fiducial.keys() & STAND_INS.get(name, ()):
            raise InputError(
                f"{name} has a prior, but the cosmology's {stand_in} fixes it: remove one of them."
            )
    return fiducial | {name: float(value) for name, value in values.items()}


def _check(settings: Mapping[str, float], *, reionised: bool = False) -> None:
    """Refuse what makes CAMB's Fortran print warnings, or end the whole process.

    τ = 0 turns reionisation off, which passes unless the universe must be `reionised`.
    """
    import camb

    for name, value in settings.items():
        positive = name in ("H0", "ombh2", "As", "deltazrei")
        non_negative = name in ("omch2", "tau", "r", "mnu")
        if not np.isfinite(value) or (positive and value <= 0) or (non_negative and value < 0):
            raise _unsolvable(settings, f"that {name} is not physical")
        if name in STAND_INS["H0"] and not 0.001 < value < 0.1:
            raise InputError(f"{name} = {value:g} is no angle θ: give about 0.0104, and not 100 θ.")
        if name == "As" and value > 1e-6:
            raise InputError(f"As = {value:g} is no amplitude: give about 2.1e-9, unscaled.")

    model = camb.reionization.TanhReionization()
    latest = settings.get("deltazrei", model.delta_redshift)
    earliest = settings.get("max_zrei", model.max_redshift)
    if not latest <= settings.get("zrei", latest) <= earliest:
        raise InputError(
            f"CAMB cannot reionise at zrei = {settings.get('zrei', latest):g}: "
            f"choose a redshift from {latest:g} to {earliest:g}."
        )
    if reionised or settings.get("tau"):
        with _explained(settings):
            least, most = (_depth_to_redshift(settings, z) for z in (latest, earliest))
        if not least <= settings["tau"] <= most:
            raise _unsolvable(settings, f"reionisation gives a τ from {least:.2g} to {most:.2g}")


def _optical_depth(settings: Mapping[str, float]) -> float:
    if "tau" in settings:
        return settings["tau"]
    with camb_parameters(settings):
        return _depth_to_redshift(settings, settings["zrei"])


def _depth_to_redshift(settings: Mapping[str, float], redshift: float) -> float:
    """The τ that this cosmology would have if it were reionised then."""
    import camb

    others = {name: value for name, value in settings.items() if name != "tau"}
    parameters = camb.set_params(**others | {"zrei": redshift})
    before = redshift + 6 * parameters.Reion.delta_redshift
    history = camb.get_background(parameters).get_background_redshift_evolution(
        [before], ["opacity", "visibility"]
    )
    return float(np.log(history["opacity"][0] / history["visibility"][0]))


@contextmanager
def _explained(settings: Mapping[str, float]) -> Iterator[None]:
    import camb

    try:
        yield
    except (camb.CAMBError, camb.CAMBValueError, camb.CAMBUnknownArgumentError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise _unsolvable(settings, reason) from error


def _set_accuracy(parameters: Any, lmax: int, lensing: bool) -> None:
    """The cheapest settings that reach 0.1%: CAMB's defaults are 0.7% off in TT near ℓ = 15."""
    parameters.DoLensing = lensing
    if lensing:
        # Lensing draws on E and the potential at far higher ℓ, and on smaller lenses as ℓ grows.
        reach, lenses = lensing_reach(lmax), max(1, round((lmax / 1000) ** 1.5))
        parameters.set_for_lmax(reach, lens_potential_accuracy=lenses)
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
    ranges = [
        f"{name} within [{low:g}, {high:g}]"
        for name, (low, high) in VARIABLE_PARAMETERS.items()
        if not low <= settings.get(name, low) <= high
    ]
    cure = "use values, or a prior, nearer to the measured ones"
    if ranges:
        cure = f"keep {' and '.join(ranges)}, as a value or at both edges of a prior"
    return InputError(
        f"CAMB cannot solve the cosmology with {', '.join(changes)} ({reason}): {cure}."
    )
