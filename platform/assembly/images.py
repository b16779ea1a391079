"""The sky of labelled images that an experiment describes."""

import numpy as np

from cmbforge.platform.experiment.schema import Experiment, SkySettings
from cmbforge.platform.files.images import read_images
from cmbforge.platform.files.mnist import mnist_folder
from cmbforge.platform.parts.tables import Tables, keep_group
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies.images import ImageSky

GROUP = "images"  # of a store's tables


def build_images(experiment: Experiment, tables: Tables) -> ImageSky:
    sky, instrument = experiment.sky, experiment.instrument
    smoothed = any(channel.beam_arcmin or channel.beam_table for channel in instrument.all_channels)
    if smoothed or instrument.pixel_window:
        raise InputError("Images are made in pixels: remove the beam and instrument.pixel_window.")
    arrays = keep_group(tables, GROUP, lambda: _read(sky))
    sizes = sky.images.height_deg, sky.images.width_deg
    return ImageSky(sky.nside, arrays["images"], arrays["labels"], arrays["splits"], *sizes)


def _read(sky: SkySettings) -> Tables:
    arrays = read_images(sky.path or mnist_folder())
    given = arrays["labels"].copy()
    for label, merged in sky.images.merge.items():
        arrays["labels"][given == label] = merged
    ((name, (low, high)),) = sky.priors.items()
    lowest, highest = np.min(arrays["labels"]), np.max(arrays["labels"])
    if lowest < low or highest > high:
        raise InputError(
            f"The labels run from {lowest} to {highest}: set sky.priors.{name} to "
            f"[{lowest}, {highest}]."
        )
    return arrays
