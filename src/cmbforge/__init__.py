"""Read cosmological parameters straight off maps of the cosmic microwave background.

Each command is a function here, and docs/api.md describes them all:

    experiment = cmbforge.load_experiment("tau", {"instrument.noise.sigma": 0.1})
    cmbforge.run(experiment, "runs/tau")
    posterior = cmbforge.load_model("runs/tau").posterior(sky, unit="uK", ordering="ring")

A name is imported when it is first used, as torch and Ray take seconds to load.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.5.0"

_HOMES = {
    "ClassicalEstimator": "analysis.estimators",
    "Experiment": "platform.experiment.schema",
    "Forecast": "platform.forecast",
    "Foreground": "simulations.galaxy",
    "GaussianSky": "simulations.skies",
    "InputError": "simulations.errors",
    "MapFacts": "platform.files.map_facts",
    "Model": "platform.models.trained",
    "Noise": "simulations.noise",
    "NoiseMeasurement": "platform.noise_command",
    "Posterior": "platform.models.posterior",
    "Prediction": "platform.predict",
    "Prior": "simulations.priors.protocol",
    "Priors": "simulations.priors",
    "Result": "platform.evaluate",
    "RunFolder": "platform.runs.folder",
    "Signal": "simulations.skies",
    "Store": "platform.store.reading",
    "Withheld": "analysis.estimators",
    "cache": "platform.runtime.cache",
    "evaluate": "platform.evaluate",
    "fit": "platform.runs.fitting",
    "forecast": "platform.forecast",
    "import_maps": "platform.importing",
    "load_experiment": "platform.experiment.loading",
    "load_model": "platform.models.trained",
    "measure_noise": "platform.noise_command",
    "open_store": "platform.store.reading",
    "predict": "platform.predict",
    "presets": "platform.presets",
    "reproduce": "platform.reproduce",
    "run": "platform.run",
    "simulate": "platform.simulate",
    "train": "platform.train",
    "tune": "platform.tune",
}
# Left out of `import *`, which must work without the optional Cobaya.
_WITH_COBAYA = {"CobayaLikelihood": "platform.models.cobaya"}
_FOLDERS = ("analysis", "platform", "simulations", "training")

if TYPE_CHECKING:
    from cmbforge.analysis.estimators import ClassicalEstimator as ClassicalEstimator
    from cmbforge.analysis.estimators import Withheld as Withheld
    from cmbforge.simulations.priors import Priors as Priors
    from cmbforge.platform.files.map_facts import MapFacts as MapFacts
    from cmbforge.platform.evaluate import Result as Result
    from cmbforge.platform.forecast import Forecast as Forecast
    from cmbforge.platform.runs.fitting import fit as fit
    from cmbforge.platform.models.posterior import Posterior as Posterior
    from cmbforge.platform.predict import Prediction as Prediction
    from cmbforge.platform.noise_command import NoiseMeasurement as NoiseMeasurement
    from cmbforge.platform.models.cobaya import CobayaLikelihood as CobayaLikelihood
    from cmbforge.platform.experiment.schema import Experiment as Experiment
    from cmbforge.simulations.galaxy import Foreground as Foreground
    from cmbforge.simulations.skies import GaussianSky as GaussianSky
    from cmbforge.simulations.errors import InputError as InputError
    from cmbforge.platform.models.trained import Model as Model
    from cmbforge.simulations.noise import Noise as Noise
    from cmbforge.simulations.priors.protocol import Prior as Prior
    from cmbforge.platform.runs.folder import RunFolder as RunFolder
    from cmbforge.simulations.skies import Signal as Signal
    from cmbforge.platform.store.reading import Store as Store
    from cmbforge.platform.runtime.cache import cache as cache
    from cmbforge.platform.evaluate import evaluate as evaluate
    from cmbforge.platform.forecast import forecast as forecast
    from cmbforge.platform.importing import import_maps as import_maps
    from cmbforge.platform.experiment.loading import load_experiment as load_experiment
    from cmbforge.platform.models.trained import load_model as load_model
    from cmbforge.platform.noise_command import measure_noise as measure_noise
    from cmbforge.platform.store.reading import open_store as open_store
    from cmbforge.platform.predict import predict as predict
    from cmbforge.platform.presets import presets as presets
    from cmbforge.platform.reproduce import reproduce as reproduce
    from cmbforge.platform.run import run as run
    from cmbforge.platform.simulate import simulate as simulate
    from cmbforge.platform.train import train as train
    from cmbforge.platform.tune import tune as tune
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _FOLDERS:
            return import_module(f"{__name__}.{name}")
        if home := (_HOMES | _WITH_COBAYA).get(name):
            return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*_HOMES, *(_WITH_COBAYA if find_spec("cobaya") else ()), "__version__"]
