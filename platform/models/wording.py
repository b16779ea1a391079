"""A result in words, the same in a terminal and in a notebook."""

from collections.abc import Mapping
from typing import Any

from cmbforge.platform.display.rounding import decimals

_LIMITS = {"upper_limit_95": "<", "lower_limit_95": ">"}


def statement(estimate: Mapping[str, Any]) -> str:
    """What follows a parameter's name, as `= 0.0540 ± 0.0021  (68%: …)` or `< 0.0031 (95%)`."""
    if "probability" in estimate:
        return f"= {estimate['mean']}  (probability {estimate['probability']:.1%})"
    if not (sigma := estimate["sigma"]):
        return f"= {estimate['mean']:.4g}"
    for key, sign in _LIMITS.items():
        if (limit := estimate.get(key)) is not None:
            places = max(decimals(max(abs(limit), sigma)), decimals(sigma, 1))
            return f"{sign} {limit:.{places}f} (95%)"
    form = f"{{:.{decimals(sigma)}f}}"
    text = f"= {form} ± {form}  (68%: {form} to {form}; 95%: {form} to {form})"
    return text.format(estimate["mean"], sigma, *estimate["interval_68"], *estimate["interval_95"])
