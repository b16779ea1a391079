"""Ready experiments, one YAML file each. The comment on a file's first line describes it."""

from pathlib import Path


def preset_files() -> dict[str, Path]:
    files = {path.stem: path for path in Path(__file__).parent.glob("*.yaml")}
    return dict(sorted(files.items()))


def preset_descriptions() -> dict[str, str]:
    return {
        name: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for name, path in preset_files().items()
    }
