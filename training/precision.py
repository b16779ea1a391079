"""Where training in bfloat16 is both quicker and harmless."""

import numpy as np
import torch

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.training.estimator import NeuralEstimator

# Rounding to bfloat16 is like white noise of 3e-6 of the maps' variance in every layer.
LEAST_NOISE = 1e-3


def half_precision_suits(
    estimator: NeuralEstimator, survey: Survey, maps: Array, device: torch.device
) -> bool:
    """The rounding must be lost in the maps' own noise, unless only a class is asked for."""
    if not (getattr(estimator.network, "suits_half_precision", False) and has_bfloat16(device)):
        return False
    noise = np.broadcast_to(survey.variance, maps.shape[1:])[:, survey.mask].min(axis=1)
    variance = np.square(maps[:64, :, survey.mask]).mean(axis=(0, 2))
    return estimator.design.classes or bool(np.all(noise >= LEAST_NOISE * variance))


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
