"""A trained model and one map as a likelihood for Cobaya."""

from typing import Any

try:
    from cobaya.likelihood import Likelihood
    from cobaya.log import LoggedError
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "CobayaLikelihood needs Cobaya: pip install 'cmbforge[cobaya]'.", name=error.name
    ) from error

from cmbforge import __version__
from cmbforge.platform.files.map_facts import FACTS
from cmbforge.platform.models.trained import load_model
from cmbforge.simulations.errors import InputError


class CobayaLikelihood(Likelihood):  # type: ignore[misc]
    """The likelihood of one sky by a trained model, which is zero outside the range trained.

    It is `Posterior.log_likelihood`, so Cobaya's priors take the place of the training's. It asks
    for the model's parameters by name, whether they are sampled, fixed or derived. The network
    runs once, at the start, and what `Model.posterior` refuses stops Cobaya there.

    Attributes:
        model: The folder of a run, or of its model.
        map: A file, or a list with one for each channel.
        unit: With `ordering`, `frame`, `beam_arcmin`, `frequency_ghz`, `columns` and
            `polarisation`, what the map's header does not say, as in `Model.posterior`.
        allow: The classes of your own that the model may import, as `package.module:Name`.
        force: Whether to take a map that is unlike the training maps.
    """

    # Cobaya takes the public attributes of the class as its options.
    model: Any = None
    map: Any = None
    unit: Any = None
    ordering: Any = None
    frame: Any = None
    beam_arcmin: Any = None
    frequency_ghz: Any = None
    columns: Any = None
    polarisation: Any = None
    allow: Any = None
    force: bool = False
    speed = 2000  # calls a second, until Cobaya has measured it

    def initialize(self) -> None:
        """Load the model and run it on the map."""
        if self.model is None or self.map is None:
            raise LoggedError(self.log, "Give `model`, a run's folder, and `map`, a map's file.")
        facts = {name: getattr(self, name) for name in FACTS}
        try:
            model = load_model(self.model, allow=self.allow or ())
            self._posterior = model.posterior(self.map, force=self.force, **facts)
        except InputError as error:
            raise LoggedError(self.log, "%s", error) from error
        for name, (low, high) in self._posterior.priors.bounds.items():
            self.mpi_info("The likelihood is zero unless %s is from %g to %g.", name, low, high)
        for message in self._posterior.messages:
            self.mpi_warning("%s", message)

    def get_requirements(self) -> dict[str, None]:
        """The model's parameters."""
        return dict.fromkeys(self._posterior.names)

    def logp(self, **values: Any) -> float:
        """ln L at Cobaya's present point, up to a constant."""
        point = [
            values[name] if name in values else self.provider.get_param(name)
            for name in self._posterior.names
        ]
        return float(self._posterior.log_likelihood(point))

    def get_version(self) -> str:
        """cmbforge's, which Cobaya records with a chain."""
        return __version__
