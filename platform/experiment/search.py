"""The `search` section of an experiment file: what `cmbforge tune` may try, and for how long."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, Tag, model_validator

from cmbforge.platform.parts.settings import Section


class Range(Section):
    """Whole numbers if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("give low below high, and above 0 for a log range")
        return self


def _kind(given: Any) -> str:
    if isinstance(given, dict | Range):
        return "a range"
    return "a list" if isinstance(given, list) else "a value"


Value = bool | int | float | str | None
Dimension = Annotated[
    Annotated[Range, Tag("a range")]
    | Annotated[list[Value], Field(min_length=1), Tag("a list")]
    | Annotated[Value, Tag("a value")],
    Discriminator(_kind),
]
Space = dict[str, Dimension]


class SearchSettings(Section):
    """The budget of a search, and the space that it may try."""

    trials: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    workers_per_trial: PositiveInt = 1
    networks: list[str] | None = Field(default=None, min_length=1)
    options: dict[str, Space] = {}
    """For each network, in place of the default for those options."""
    training: Space = {}
