"""YAML as people type it."""

import re
from typing import Any

import yaml

from cmbforge.simulations.errors import InputError

MAX_VALUES = 100_000  # after aliases are expanded


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, as YAML 1.2 does, and refuses a key that is set twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise InputError(f"line {key.start_mark.line + 1}: '{key.value}' is set twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        value = yaml.load(text, _Loader)
    except InputError as error:
        raise InputError(f"In {source}, {error}; keep one.") from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = "indent with plain spaces, and put one after each colon"
        raise InputError(f"{source} is not valid YAML{line}: {error.problem}; {cure}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{source} is not YAML text: save it as plain UTF-8.") from None
    _check_size(value, source)
    return value


def _check_size(value: Any, source: str) -> None:
    """A few lines of aliases can stand for billions of values, or for themselves."""
    values = [value]
    for item in values:
        if isinstance(item, dict | list):
            values.extend(item.values() if isinstance(item, dict) else item)
        if len(values) > MAX_VALUES:
            raise InputError(f"{source} holds over {MAX_VALUES:,} values: put tables in files.")
