"""The MNIST digits (LeCun, Cortes & Burges), downloaded once."""

from pathlib import Path

from cmbforge.platform.runtime.progress import note
from cmbforge.simulations.errors import InputError

ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_SHA256 = {
    "train-images-idx3": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
SHA256 = {f"{name}-ubyte.gz": digest for name, digest in _SHA256.items()}


def mnist_folder() -> Path:
    """In the user's cache. A file is kept only if it has the right checksum."""
    import pooch

    cache = pooch.create(pooch.os_cache("cmbforge") / "mnist", ADDRESS, registry=SHA256)
    note(f"With no sky.path, MNIST (12 MB) is kept in {cache.abspath}.")
    try:
        for name in SHA256:
            cache.fetch(name)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise InputError(
            f"MNIST cannot be downloaded from {ADDRESS} ({cause}): set sky.path to a folder that "
            "holds its four files."
        ) from None
    return Path(cache.abspath)
