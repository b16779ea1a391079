"""Arrays that are computed once and then kept with a store."""

from collections.abc import Callable, Mapping

from cmbforge.simulations.conventions import Array

Tables = dict[str, Array]


def keep(tables: Tables, name: str, compute: Callable[[], Array]) -> Array:
    """The table of that name, which is computed and added if it is not there."""
    if name not in tables:
        tables[name] = compute()
    return tables[name]


def keep_group(tables: Tables, group: str, compute: Callable[[], Mapping[str, Array]]) -> Tables:
    """`keep` for several tables that are computed together."""
    prefix = f"{group}/"
    if not any(name.startswith(prefix) for name in tables):
        tables.update({prefix + name: array for name, array in compute().items()})
    return {name.removeprefix(prefix): tables[name] for name in tables if name.startswith(prefix)}
