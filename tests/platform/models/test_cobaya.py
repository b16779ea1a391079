import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from cobaya import LoggedError, Theory, get_model, run
from cobaya.run import run_script
from getdist import loadMCSamples
from scipy import stats

from cmbforge.platform.models.trained import load_model

NAME = "cmbforge.CobayaLikelihood"
FACTS = {"unit": "uK", "ordering": "ring"}
WIDE = {"prior": {"min": 0, "max": 9}, "ref": 3.7, "proposal": 1}
GRID = np.linspace(2, 5, 601)


@pytest.fixture
def likelihood(released_runs):
    files = {"model": str(released_runs / "imported"), "map": str(released_runs / "maps/0.npy")}
    return {NAME: files | FACTS}


@pytest.fixture
def posterior(peak_model, released_runs):
    return peak_model.posterior(released_runs / "maps/0.npy", **FACTS)


def moments(density):
    mean = np.average(GRID, weights=density)
    return mean, np.sqrt(np.average((GRID - mean) ** 2, weights=density))


def test_evaluate_gives_the_density_times_the_range_trained(likelihood, posterior):
    info = {"likelihood": likelihood, "params": {"ell_p": WIDE}, "sampler": {"evaluate": None}}
    (chi2,) = run(info)[1].products()["sample"]["chi2"]
    assert -chi2 / 2 == pytest.approx(posterior.log_prob({"ell_p": 3.7}) + np.log(3))


def test_a_second_likelihood_multiplies_it_and_it_is_zero_beyond_its_range(likelihood, posterior):
    other = {"other": lambda ell_p: stats.norm.logpdf(ell_p, 3, 0.2)}
    model = get_model({"likelihood": likelihood | other, "params": {"ell_p": WIDE}})
    for x in (2.5, 3.1, 4.9):
        expected = posterior.log_prob({"ell_p": x}) + np.log(3 / 9) - ((x - 3) / 0.2) ** 2 / 2
        assert model.logpost([x]) == pytest.approx(expected - np.log(0.2 * np.sqrt(2 * np.pi)))
    assert model.logpost([1.999]) == model.logpost([5.001]) == -np.inf


@pytest.mark.slow
def test_a_chain_from_a_file_resumes_and_has_the_densitys_moments(likelihood, posterior, tmp_path):
    other = {"other": "lambda ell_p: -((ell_p - 3) / 0.5) ** 2 / 2"}
    info = {"likelihood": likelihood | other, "params": {"ell_p": WIDE}}
    root, first, updated = (str(tmp_path / name) for name in ("c", "in.yaml", "c.updated.yaml"))
    info |= {
        "output": root,
        "sampler": {"mcmc": {"seed": 1, "max_samples": 200, "Rminus1_stop": 0}},
    }
    (tmp_path / "in.yaml").write_text(yaml.safe_dump(info))
    run_script([first])
    run_script([updated, "--resume"])
    info["sampler"]["mcmc"]["max_samples"] = 1200
    (tmp_path / "in.yaml").write_text(yaml.safe_dump(info))
    run_script([first, "--resume"])

    chain = loadMCSamples(root, no_cache=True)
    mean, sigma = moments(
        np.exp(posterior.log_prob({"ell_p": GRID})) * stats.norm.pdf(GRID, 3, 0.5)
    )
    assert chain.numrows >= 1200
    assert chain.mean("ell_p") == pytest.approx(mean, abs=0.15 * sigma)
    assert chain.std("ell_p") == pytest.approx(sigma, rel=0.1)


@pytest.mark.slow
def test_it_shares_tau_with_camb_and_another_likelihood(posterior_of, monkeypatch):
    posterior = posterior_of({"tau": (0.03, 0.08)}, [(0.054, 0.002)])
    trained = SimpleNamespace(posterior=lambda *_, **__: posterior)
    monkeypatch.setattr("cmbforge.platform.models.cobaya.load_model", lambda *_, **__: trained)
    model = get_model(
        {
            "theory": {"camb": {"path": "global"}},
            "likelihood": {
                NAME: {"model": "runs/tau", "map": "sky.fits", "unit": "uK"},
                "other": lambda tau: stats.norm.logpdf(tau, 0.06, 0.004),
            },
            "params": {"tau": {"prior": {"min": 0, "max": 1}}, "H0": 67, "zrei": None},
        }
    )
    low, high = (model.logposterior([tau]) for tau in (0.05, 0.06))
    product = stats.norm(0.0552, (0.002**-2 + 0.004**-2) ** -0.5)
    assert high.logpost - low.logpost == pytest.approx(product.logpdf(0.06) - product.logpdf(0.05))
    assert 7 < low.derived[0] < high.derived[0] - 0.5 < 9


class Doubler(Theory):
    def get_requirements(self):
        return {"half": None}

    def get_can_provide_params(self):
        return ["ell_p_b"]

    def calculate(self, state, want_derived=True, **values):
        state["derived"] = {"ell_p_b": 2 * values["half"]}


def test_parameters_are_found_by_name_whether_sampled_fixed_or_derived(released_runs):
    folder, path = str(released_runs / "several"), str(released_runs / "several.npy")
    model = get_model(
        {
            "likelihood": {NAME: {"model": folder, "map": path, "force": True} | FACTS},
            "theory": {"doubler": Doubler},
            "params": {"half": WIDE, "ell_p_e": 2.5, "ell_p": WIDE},
        }
    )
    posterior = load_model(folder).posterior(path, force=True, **FACTS)
    for half in (1.5, 2.2):
        expected = posterior.log_likelihood({"ell_p": 4, "ell_p_e": 2.5, "ell_p_b": 2 * half})
        assert model.loglike({"half": half, "ell_p": 4})[0] == pytest.approx(expected)


def test_it_takes_a_map_and_a_unit_for_each_channel(released_runs, tmp_path):
    folder, sky = str(released_runs / "simulated"), np.load(released_runs / "simulated.npy")
    paths = [str(tmp_path / name) for name in ("100.npy", "143.npy")]
    for path, channel in zip(paths, sky.reshape(2, 2, -1) / [[[1]], [[1000]]], strict=True):
        np.save(path, channel)
    options = {"map": paths, "unit": ["uK", "mK"], "ordering": "ring", "force": True}
    model = get_model(
        {"likelihood": {NAME: options | {"model": folder}}, "params": {"amplitude": WIDE}}
    )
    expected = load_model(folder).posterior(sky, force=True, **FACTS).log_likelihood([1.5])
    assert model.loglike([1.5])[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "name", "words"),
    [
        ({"unit": "mK"}, "ell_p", "unlike the training maps"),
        ({"map": None}, "ell_p", "Give `model`"),
        ({}, "tau", "ell_p|tau"),
    ],
)
def test_a_mistake_stops_cobaya_at_the_start(likelihood, options, name, words):
    with pytest.raises(LoggedError, match=words):
        get_model({"likelihood": {NAME: likelihood[NAME] | options}, "params": {name: WIDE}})


def test_without_cobaya_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cobaya.likelihood", None)
    monkeypatch.delitem(sys.modules, "cmbforge.platform.models.cobaya", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"cmbforge\[cobaya\]"):
        importlib.import_module("cmbforge.platform.models.cobaya")
