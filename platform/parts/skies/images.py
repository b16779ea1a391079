"""The settings of labelled images on the sphere."""

from typing import Self

import numpy as np
from pydantic import model_validator

from cmbforge.platform.files.images import read_images
from cmbforge.platform.files.limits import MAX_CLASSES
from cmbforge.platform.files.mnist import mnist_folder
from cmbforge.platform.parts.settings import FixedOrBounds, Section
from cmbforge.platform.parts.skies import Errors, SkySettings
from cmbforge.platform.parts.tables import Tables, keep_group
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies.images import ImageSky
from cmbforge.simulations.spectra.emulator import Mapper


class Placing(Section):
    """The images' sizes in degrees, and the labels that are taken as others."""

    height_deg: FixedOrBounds = (120, 180)
    width_deg: FixedOrBounds = (120, 360)
    merge: dict[int, int] = {}

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        (lowest, highest), (narrowest, widest) = self.height_deg, self.width_deg
        if min(lowest, narrowest) <= 0 or highest > 180 or widest > 360:
            raise ValueError("keep height_deg within (0, 180] and width_deg within (0, 360]")
        return self


class ImageSettings(SkySettings):
    """The images in `path`, or MNIST's."""

    path: str | None = None
    images: Placing = Placing()

    bulky_tables = ("images",)

    def build(self, tables: Tables, map: Mapper, count: int, errors: Errors) -> ImageSky:
        arrays = keep_group(tables, "images", self._read)
        sizes = self.images.height_deg, self.images.width_deg
        return ImageSky(self.nside, arrays["images"], arrays["labels"], arrays["splits"], *sizes)

    def _read(self) -> Tables:
        arrays = read_images(self.path or mnist_folder())
        given = arrays["labels"].copy()
        for label, merged in self.images.merge.items():
            arrays["labels"][given == label] = merged
        ((name, (low, high)),) = self.parameters.bounds.items()
        lowest, highest = np.min(arrays["labels"]), np.max(arrays["labels"])
        if lowest < low or highest > high:
            raise InputError(
                f"The labels run from {lowest} to {highest}: set sky.priors.{name} to "
                f"[{lowest}, {highest}]."
            )
        return arrays

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        labels, *others = [*self.priors.values(), *self.nuisance.values()]
        low, high = labels if isinstance(labels, tuple) else (0.5, 0.5)
        whole = low % 1 == high % 1 == 0 and high - low < MAX_CLASSES
        if others or not whole or self.fields != "T":
            raise ValueError(
                "images have the field T and one prior, [lowest label, highest label], of at most "
                f"{MAX_CLASSES} classes"
            )
        return self


PART = ImageSettings
