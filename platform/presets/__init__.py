"""Ready experiments, one YAML file each. The comment on a file's first line describes it."""

from pathlib import Path
from typing import overload

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import nearest


@overload
def presets(name: None = None) -> dict[str, str]: ...
@overload
def presets(name: str) -> str: ...
def presets(name: str | None = None) -> dict[str, str] | str:
    """List the ready experiments, or give one to start from.

    Args:
        name: The preset to give. `load_experiment(name)` gives it as an `Experiment`.

    Returns:
        With no name, each preset's name and description. Otherwise its YAML text.

    Raises:
        InputError: If there is no such preset.
    """
    files = preset_files()
    if name is None:
        return {preset: presets(preset).partition("\n")[0].lstrip("# ") for preset in files}
    if name not in files:
        raise InputError(f"There is no preset '{name}': {nearest(name, files)}")
    return files[name].read_text(encoding="utf-8")


def preset_files() -> dict[str, Path]:
    """Each preset's file, by name."""
    files = {path.stem: path for path in Path(__file__).parent.glob("*.yaml")}
    return dict(sorted(files.items()))
