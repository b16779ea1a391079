"""Names for each map's results in folders that hold other files, none of which may be disturbed.

GetDist loads ROOT.txt, every ROOT_N.txt or every ROOT.N.txt as the chains of one posterior, with
ROOT.paramnames and ROOT.ranges. So a root is in use if any such file is there.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from cmbforge.platform.files.writing import signature_of
from cmbforge.platform.folders import Location, as_path
from cmbforge.platform.folders.whole_files import write_new
from cmbforge.simulations.errors import InputError

LONGEST_ROOT = 200  # bytes; a file's name has 255
FOREIGN = "somebody else's"

_RESULT = re.compile(r"(.+)\.(txt|paramnames|ranges|png|properties\.ini|updated\.yaml)")
_NUMBERED = re.compile(r"(.+)[._][0-9]+")


def plain_root(source: str) -> str:
    """`smica` for `maps/smica.fits.gz`, and `maps_3` for `maps.npy[3]`."""
    name = re.sub(r"\.(fits?|npy)(\.gz)?", "", Path(source).name, flags=re.IGNORECASE)
    root = re.sub(r"[^\w.-]+", "_", name).strip("_")
    return root.encode()[:LONGEST_ROOT].decode(errors="ignore") or "map"


def roots_for(source: str) -> Iterator[str]:
    """The plain root, then the same with -2, -3 and so on."""
    yield (plain := plain_root(source))
    yield from (f"{plain}-{copy}" for copy in count(2))


def chain_name(root: str) -> str:
    """smica_16.txt would be a chain of smica too, where smica_16_1.txt is smica_16's alone."""
    return f"{root}_1.txt" if _NUMBERED.fullmatch(root) else f"{root}.txt"


class ResultFolder:
    """A folder to which files are added, and in which none is ever replaced."""

    def __init__(self, location: Location) -> None:
        self.path = as_path(location)
        if self.path.is_file():
            raise InputError(f"{self.path} is a file: give a folder for the output.")
        self._names: dict[str, set[str]] = defaultdict(set)
        for path in self.path.iterdir() if self.path.is_dir() else []:
            self._enter(path.name)

    def owners(self, root: str) -> set[str]:
        """The signatures of the files under a root, with FOREIGN for those that have none."""
        chain, names = chain_name(root), self._names[root]
        if chain in names:  # these two have no room for a signature, and go with their chain
            names = names - {f"{root}.paramnames", f"{root}.ranges"}
        owners = {signature_of(self.path / name) or FOREIGN for name in names}
        in_anothers_way = chain != f"{root}.txt" and self._names[f"{root}_1"] - {chain}
        return owners | ({FOREIGN} if in_anothers_way else set())

    def add(self, root: str, name: str, content: bytes) -> bool:
        """Write a file of a root, unless it has it. False if another command was quicker."""
        if name not in self._names[root] and not write_new(self.path / name, content):
            return False
        self._enter(name)
        return True

    def _enter(self, name: str) -> None:
        if result := _RESULT.fullmatch(name):
            self._names[result[1]].add(name)
            if result[2] == "txt" and (numbered := _NUMBERED.fullmatch(result[1])):
                self._names[numbered[1]].add(name)
