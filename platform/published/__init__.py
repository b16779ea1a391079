"""The results of the two papers, and the experiments that make each of them again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One published figure."""

    name: str
    title: str
    published: float
    """By the paper's network."""
    preset: str
    """Our best network. The paper's method is this preset's `-paper` twin."""
    settings: tuple[str, ...] = ()
    """For both."""
    shortened: tuple[str, ...] = ()
    """For the paper's method alone, whose own recipe would take hours."""
    score: str = "mean_percent_error"


def _one_cycle(epochs: int, rate: float, batch: int = 16) -> tuple[str, ...]:
    training = f"schedule: one_cycle, epochs: {epochs}, learning_rate: {rate}, batch_size: {batch}"
    return f"training={{{training}}}", "data={val: 2000, test: 10000}"


def _noisy(sigma: int, published: float, rate: float) -> Row:
    noise = (f"instrument.noise.sigma={sigma}",)
    title = f"peak in T, noise {sigma}"
    return Row(f"t-noise-{sigma}", title, published, "peak-t", noise, _one_cycle(2, rate))


def _patch(percent: int, published: float, epochs: int) -> Row:
    mask = (f"instrument.mask.fsky={percent / 100}",)
    title = f"peaks in E and B, {percent}% of the sky"
    return Row(
        f"qu-sky-{percent}", title, published, "peak-qu", mask, _one_cycle(epochs, 0.005, 32)
    )


# Krachmalnicoff & Tomasi (2019): Table 1, Table 2, and sections 6.2 and 5.2.
# Nagarajappa & Ma (2024): the last row.
ROWS = (
    Row("t", "peak in T", 1.3, "peak-t", (), _one_cycle(6, 0.007, 32)),
    _noisy(5, 2.9, 0.005),
    _noisy(10, 5.2, 0.003),
    _noisy(15, 8.4, 0.002),
    Row("qu", "peaks in E and B", 2.7, "peak-qu", (), _one_cycle(2, 0.007)),
    _patch(50, 3.9, 2),
    _patch(20, 5.3, 4),
    _patch(10, 6.4, 6),
    _patch(5, 8.4, 8),
    Row("tau", "τ", 4, "tau", (), _one_cycle(2, 0.007)),
    Row("mnist", "MNIST", 4.8, "mnist", (), _one_cycle(25, 0.003, 32), "error_percent"),
    Row("fnl", "f_NL", 3.2, "fnl", (), ("sky={nside: 16, lmax: 47}",), score="mae"),
)
