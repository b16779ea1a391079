"""What an instrument's settings cannot mean, or would mean in vain."""

import numpy as np

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.polarisation import LARGEST_TURN

LARGEST_FACTOR = 10  # beyond it, a value was meant and no factor
LARGEST_SHIFT = 0.2

_FACTOR = (
    0,
    LARGEST_FACTOR,
    "a factor on the nominal value, such as [0.99, 1.01] for 1%: keep its prior above 0 and "
    f"within {LARGEST_FACTOR}",
)
# Of each nuisance: what it lies above, its largest value, and what it is, with the cure.
_RANGES: dict[str, tuple[float, float, str]] = {
    "gain": _FACTOR,
    "noise_level": _FACTOR,
    "beam_width": _FACTOR,
    "angle": (-LARGEST_TURN, LARGEST_TURN, f"in degrees: keep its prior within ±{LARGEST_TURN}"),
    "band_shift": (
        -LARGEST_SHIFT,
        LARGEST_SHIFT,
        "a fraction of the frequency, such as [-0.01, 0.01] for 1%: keep its prior within "
        f"±{LARGEST_SHIFT}",
    ),
}


def checked_instrument(instrument: Instrument) -> Instrument:
    """The same one, unless a nuisance is out of range or a setting would change no map."""
    channels = instrument.channels
    for channel in channels:
        for name, (low, high) in channel.nuisances.bounds.items():
            least, most, meaning = _RANGES[name]
            if low <= least or high > most:
                raise InputError(
                    f"{name} is {meaning}. A normal prior reaches 4 σ, unless it has bounds."
                )
    noisy = [channel.noise for channel in channels if "noise_level" in channel.nuisances]
    if noisy and not any(noisy):
        raise InputError("noise_level does nothing with no noise; give a noise, or remove it.")
    changes = [each.beam_change(np.array(2)) for each in channels if "beam_width" in each.nuisances]
    if changes and np.allclose(np.array(changes)[..., 2:], 1, rtol=0, atol=1e-12):
        raise InputError("beam_width does nothing with no beam; give a beam, or remove it.")
    if not instrument.foregrounds and any("band_shift" in each.nuisances for each in channels):
        raise InputError("band_shift does nothing to the CMB; give foregrounds, or remove it.")
    if instrument.fields == "T" and any("angle" in channel.nuisances for channel in channels):
        raise InputError("angle turns Q and U; set sky.fields to QU or TQU, or remove it.")
    return instrument
