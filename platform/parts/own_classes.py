"""Building a plain class, built in or of the user's own, from its name and its options."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cmbforge.simulations.parts import Room, construct, is_own


def search_working_folder() -> None:
    """Let a module in the current folder be found, after all that are installed."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def find_class(room: Room, name: str, *bases: type) -> type:
    """`Room.find`, which then finds the user's own class in the current folder too."""
    if is_own(name):
        search_working_folder()
    return room.find(name, *bases)


def build_class[Part](
    room: Room, name: str, base: type[Part], offered: Mapping[str, Any], options: Mapping[str, Any]
) -> Part:
    """`find_class`, built with `options` and with as much of `offered` as it asks for."""
    part: Part = construct(find_class(room, name, base), offered, options)
    return part
