"""How a likelihood, an estimator or a bound declines to give a number."""


class Withheld(Exception):
    """A number that cannot be afforded or trusted. The message is the reason."""
