"""Write small runs and their answers with the installed release: `python write_runs.py FOLDER`.

The folder's contents are then packed and kept here.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import healpy as hp
import numpy as np

SIZES = "data: {train: 120, val: 20, test: 20}\nmodel: {filters: 4, width: 4, depth: 1}\n"
EXPERIMENTS = {
    "simulated": """\
sky: {fields: QU, nside: 2, spectrum: {path: spectra.txt, kind: Cl}, priors: {amplitude: [1, 2]}}
instrument:
  channels:
    - {frequency_ghz: 100, noise: {variance_map: {path: variance.fits}}}
    - {frequency_ghz: 143, beam_arcmin: 600, noise: {sigma: 1e-1, knee: 2}}
  mask: {path: mask.fits}
  foregrounds: [{path: dust.fits, frequency_ghz: 100, amplitude: [0, 1]}]
""",
    "imported": "sky: {model: peak, nside: 2, priors: {ell_p: [2, 5]}}\n",
    "several": """\
sky: {model: peak, fields: TQU, nside: 2, priors: {ell_p: [2, 5], ell_p_e: [2, 5], ell_p_b: [2, 5]}}
instrument: {calibration: [0.9, 1.1], noise: {sigma: 0.1}}
""",
    "searched": "extends: imported.yaml\nsearch: {networks: [harmonic]}\n",
}
ARRAYS = "--unit uK --ordering ring"


def cmbforge(words):
    return subprocess.run(["cmbforge", *words.split()], stdout=subprocess.PIPE, check=True).stdout


Path(sys.argv[1], "maps").mkdir(parents=True)
os.chdir(sys.argv[1])
rng = np.random.default_rng(0)
for name, text in EXPERIMENTS.items():
    Path(f"{name}.yaml").write_text(text + SIZES)
np.savetxt("spectra.txt", np.transpose([np.arange(6), np.ones(6)]), header="ell EE")
hp.write_map("mask.fits", 1.0 * (np.arange(48) > 3))
hp.write_map("variance.fits", rng.uniform(0.01, 0.02, (3, 48)), column_units="uK^2")
hp.write_map("dust.fits", rng.standard_normal((3, 48)), column_units="uK")
np.save("simulated.npy", rng.standard_normal((4, 48)))
np.save("several.npy", rng.standard_normal((3, 48)))
values = rng.uniform(2, 5, 40)
for number in range(40):
    np.save(f"maps/{number}.npy", rng.standard_normal(48, np.float32))
rows = [f"{number}.npy,{value}" for number, value in enumerate(values)]
Path("table.csv").write_text("\n".join(["file,ell_p", *rows]))

cmbforge("run simulated.yaml --out simulated")
cmbforge("run several.yaml --out several")
cmbforge(f"import imported.yaml maps table.csv --out imported/data.zarr {ARRAYS}")
cmbforge("train imported.yaml --data imported/data.zarr --out imported")
cmbforge("evaluate imported")
cmbforge("simulate searched.yaml --out searched/data.zarr")
cmbforge("tune searched.yaml --data searched/data.zarr --out searched --trials 1")
maps = {
    name: f"{name}.npy" if Path(f"{name}.npy").exists() else "maps/0.npy" for name in EXPERIMENTS
}
answers = {
    name: {"map": path, **json.loads(cmbforge(f"predict {name} {path} {ARRAYS} --force --json"))[0]}
    for name, path in maps.items()
}
Path("answers.json").write_text(json.dumps(answers, indent=1))
for unneeded in [*Path().rglob("report.html"), *Path().rglob("events.out.*")]:
    unneeded.unlink()
