"""Write a model of a cut sky above nside 16, and its answer: `python write_fine_model.py FOLDER`.

The folder's contents are then packed and kept here.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import cmbforge

folder = Path(sys.argv[1])
settings = {
    "sky": {"model": "peak", "nside": 32, "priors": {"ell_p": [20, 60]}},
    "instrument": {"noise": {"sigma": 5}, "mask": {"fsky": 0.3}},
    "data": {"train": 200, "val": 60, "test": 40},
    "model": {"filters": 8, "width": 8, "depth": 1},
    "training": {"epochs": 100, "learning_rate": 0.01},
}
store = cmbforge.simulate(settings, folder / "data.zarr")
cmbforge.train(settings, store.path, folder / "run")
np.save(folder / "map.npy", store.split("test").read(0).maps[0])
(found,) = cmbforge.predict(folder / "run", folder / "map.npy", unit="uK", ordering="nested")
(folder / "answer.json").write_text(json.dumps(found.parameters, indent=1))
shutil.move(folder / "run/model", folder)
for unneeded in ("run", "data.zarr"):
    shutil.rmtree(folder / unneeded)
