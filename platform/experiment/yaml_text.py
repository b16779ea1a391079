"""YAML 1.2 as people type it. What would not mean what it looks like is refused."""

import io
import math
import re
import warnings
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from cmbforge.simulations.errors import InputError

MAX_VALUES = 100_000  # after aliases are expanded

_PLAIN_TYPES = {"str", "int", "float", "bool", "null", "seq", "map", "merge"}
_NUMBER_CURE = "write numbers as 0.5 and 40000, and put a space after each comma that parts two"
_PUNCTUATED_NUMBER = re.compile(r"[-+]?\d[\d.]*([,:]\d[\d.]*)+([eE][-+]?\d+)?")
_COUNTS = ("train", "val", "test")


def parse_yaml(text: str | bytes, source: str, key: str = "") -> Any:
    """The plain data in `text`, which is the value of `key` if it is not a whole file."""
    yaml = _yaml()
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            document = yaml.compose(text)
        if document is None:
            return None
        _check(document, key)
        return yaml.constructor.construct_document(document)
    except _Misleading as error:
        node, cause = error.args
        line = "" if key else f", line {node.start_mark.line + 1}"
        raise InputError(f"In {source}{line}: {cause}.") from None
    except MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = "indent with plain spaces, and put one after each colon"
        raise InputError(f"{source} is not valid YAML{line}: {error.problem}; {cure}.") from None
    except YAMLError, RecursionError:
        raise InputError(f"{source} is not YAML text: save it as plain UTF-8.") from None
    except (ValueError, LookupError, OverflowError, AssertionError) as error:
        raise InputError(f"{source} is not valid YAML ({error!s:.80}); correct that.") from None


def write_yaml(settings: dict[str, Any]) -> str:
    """Plain data as text that readers of YAML 1.1 and 1.2 take alike."""
    yaml, text = _yaml(), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(settings, text)
    return text.getvalue()


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Representer = _Resolver, _Representer
    return yaml


class _Resolver(VersionedResolver):
    """YAML 1.2 whatever a file declares, with no dates, and with yes and no as booleans.

    As text, `no` would switch on an option of a network.
    """

    @property
    def processing_version(self) -> tuple[int, int]:
        return 1, 2

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and value.lower() in SafeConstructor.bool_values.keys() - {"y", "n"}:
            value = "true"
        tag = super().resolve(kind, value, implicit)
        return tag if _type(tag) in _PLAIN_TYPES else self.DEFAULT_SCALAR_TAG


class _Representer(SafeRepresenter):
    def represent_float(self, data: float) -> Any:
        """Writes 1.0e-05, since a reader of YAML 1.1 takes 1e-05 for text."""
        node = super().represent_float(data)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)
        return node

    def represent_str(self, data: str) -> Any:
        node = super().represent_str(data)
        if _PUNCTUATED_NUMBER.fullmatch(data):
            node.style = "'"
        return node


_Representer.add_representer(float, _Representer.represent_float)
_Representer.add_representer(str, _Representer.represent_str)


class _Misleading(Exception):
    """Its arguments are a node, and the cause with its cure."""


def _type(tag: object) -> str:
    return str(tag).removeprefix("tag:yaml.org,2002:")


def _check(document: Node, key: str) -> None:
    nodes = [(key, document)]
    for key, node in nodes:
        if _type(node.tag) not in _PLAIN_TYPES:
            raise _Misleading(node, f"the tag '{_type(node.tag)}' means nothing here; remove it")
        if isinstance(node, MappingNode):
            _check_keys(node)
            nodes.extend((name.value, value) for name, value in node.value)
        elif isinstance(node, SequenceNode):
            _check_commas(node, key)
            nodes.extend((key, item) for item in node.value)
        elif isinstance(node, ScalarNode) and not node.style:
            _check_number(node, key)
        # A few lines of aliases can stand for billions of values, or for themselves.
        if len(nodes) > MAX_VALUES:
            raise _Misleading(node, f"there are over {MAX_VALUES:,} values; put tables in files")


def _check_keys(section: Node) -> None:
    """Within braces, `sigma:5` and the 5 of `sigma: 0,5` are keys with no value."""
    seen = set()
    for key, value in section.value:
        if not isinstance(key, ScalarNode):
            raise _Misleading(key, "a list or section stands where a key should; name a setting")
        name = key.value
        if _type(value.tag) == "null" and not value.value:
            if re.match(r"\d", name):
                raise _Misleading(key, f"a comma cuts '{name}' off a number; {_NUMBER_CURE}")
            if match := re.fullmatch(r"(\w+)\s*[:=\s]\s*(.+)", name):
                raise _Misleading(key, f"'{name}' sets nothing; write '{match[1]}: {match[2]}'")
            raise _Misleading(key, f"'{name}' has no value; give one, or null to unset it")
        if name in seen:
            raise _Misleading(key, f"'{name}' is set twice; keep one")
        seen.add(name)


def _check_commas(items: Node, key: str) -> None:
    """`[0,5]` is two numbers, but `[0,05]` and `[0,5, 1,5]` look like fewer than they are."""
    pairs = list(pairwise(items.value))
    tight = [pair for pair in pairs if pair[1].start_mark.index - pair[0].end_mark.index == 1]
    for left, right in tight:
        text = ",".join(
            node.value if isinstance(node, ScalarNode) else "" for node in (left, right)
        )
        if re.fullmatch(r"[-+]?(0|[1-9]\d*),\d+([eE][-+]?\d+)?", text) and (
            len(tight) < len(pairs) or re.match(r"0\d", right.value)
        ):
            raise _Misleading(left, f"'{text}' in {key} may be one number or two; {_NUMBER_CURE}")


def _check_number(scalar: Node, key: str) -> None:
    digits = scalar.value.replace("_", "").lower().replace(".inf", "inf").replace(".nan", "nan")
    if _type(scalar.tag) == "float" and not math.isfinite(float(digits)):
        raise _Misleading(scalar, f"{key} is '{scalar.value}'; give a finite number")
    punctuated = key != "columns" and _PUNCTUATED_NUMBER.fullmatch(scalar.value)
    grouped = key in _COUNTS and re.fullmatch(r"\d{1,3}\.000", scalar.value)
    if punctuated or grouped:
        cause = f"'{scalar.value}' for {key} is no plain number"
        raise _Misleading(scalar, f"{cause}; write it as 0.5 or 40000 is, or a list as [1, 2]")
