"""Parameters' names in LaTeX, in the subset that matplotlib draws without a TeX installation."""

import re

SYMBOLS = {
    "ell_p": r"\ell_p",
    "ell_p_e": r"\ell_p^{E}",
    "ell_p_b": r"\ell_p^{B}",
    "tau": r"\tau",
    "r": "r",
    "a_lens": r"A_\mathrm{lens}",
    "ns": r"n_\mathrm{s}",
    "As": r"A_\mathrm{s}",
    "amplitude": "A",
    "birefringence": r"\beta\ [\mathrm{deg}]",
    "fnl": r"f_\mathrm{NL}",
    "fnl_equilateral": r"f_\mathrm{NL}^\mathrm{equil}",
    "fnl_orthogonal": r"f_\mathrm{NL}^\mathrm{ortho}",
    "H0": r"H_0\ [\mathrm{km/s/Mpc}]",
    "ombh2": r"\Omega_\mathrm{b} h^2",
    "omch2": r"\Omega_\mathrm{c} h^2",
    "omk": r"\Omega_K",
    "mnu": r"\Sigma m_\nu\ [\mathrm{eV}]",
    "nnu": r"N_\mathrm{eff}",
}


def latex_label(name: str) -> str:
    """The label of a parameter or a nuisance, without dollar signs, as GetDist takes it.

    A name that has no symbol is set upright, as words. The number of a channel or a foreground,
    as in `gain_0`, becomes a subscript.
    """
    if name in SYMBOLS:
        return SYMBOLS[name]
    if numbered := re.fullmatch(r"(gain|noise_level|beam_width|angle|band_shift)_([0-9]+)", name):
        return f"{_upright(numbered[1])}_{{{numbered[2]}}}"
    if numbered := re.fullmatch(r"foreground_([0-9]+)_(.+)", name):
        return rf"{_upright('foreground')}_{{{numbered[1]}}}\ {_upright(numbered[2])}"
    return _upright(name)


def _upright(name: str) -> str:
    words = r"\ ".join(re.findall(r"[^\W_]+", name))
    return rf"\mathrm{{{words or '?'}}}"
