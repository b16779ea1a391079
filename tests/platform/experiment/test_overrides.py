from pathlib import Path

import numpy as np
import pytest

from cmbforge import InputError, load_experiment
from cmbforge.simulations.priors.uniform import Uniform


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("instrument.noise.sigma", 0.25, "0.25"),
        ("instrument.noise.sigma", np.float32(0.25), "0.25"),
        ("instrument.noise.sigma", np.array([0.25, 0.5]), "[0.25, 0.5]"),
        ("sky.nside", np.int64(8), "8"),
        ("sky.priors.tau", (0.04, np.float64(0.07)), "[0.04, 0.07]"),
        ("training.augment", np.False_, "false"),
        ("instrument", {"noise": {"uk_arcmin": 3}}, "{noise: {uk_arcmin: 3}}"),
        ("instrument.mask.path", Path("masks/a.fits"), "masks/a.fits"),
        ("instrument.noise", None, "null"),
    ],
)
def test_a_python_value_means_what_its_text_does(key, value, text):
    experiment = load_experiment("tau", {key: value})
    assert experiment == load_experiment("tau", [f"{key}={text}"])
    assert experiment == load_experiment("tau", f"{key}={text}")
    assert experiment != load_experiment("tau", {"instrument.noise.sigma": 7})


def test_a_dict_is_read_as_a_file_is_and_left_as_it_was(tmp_path):
    settings = {"extends": "tau", "sky": {"nside": 8}, "data": {"train": np.int32(50)}}
    (tmp_path / "a.yaml").write_text("{extends: tau, sky: {nside: 8}, data: {train: 50}}")
    assert load_experiment(settings) == load_experiment(tmp_path / "a.yaml")
    assert settings["extends"] == "tau"


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"instrument.noise.sigam": 1}, "sigma"),
        ({"model.width": float("nan")}, "model.width is nan"),
        ({"model.width": {1, 2}}, "model.width cannot be a set"),
        ({"sky.priors.tau": Uniform(0.03, 0.08)}, "its kind and its values"),
        ({"seed": True}, "give a number"),
        ([("seed", 2)], "is no override"),
    ],
)
def test_a_mistake_is_named(overrides, cause):
    with pytest.raises(InputError, match=cause):
        load_experiment("tau", overrides)
