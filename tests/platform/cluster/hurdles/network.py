"""Apart from the sky, so that simulation workers need not load torch."""

from torch import distributed, is_grad_enabled, nn

from hurdles import reach


class Network(nn.Module):
    def __init__(self, nside, channels, outputs):
        super().__init__()
        self.first, self.last = nn.Linear(12 * nside**2, 16), nn.Linear(16, outputs)
        self.steps = 0

    def forward(self, maps):
        if is_grad_enabled() and distributed.is_initialized():
            self.steps += 1
            reach(f"step_{self.steps}_rank_{distributed.get_rank()}")
        return self.last(self.first(maps[:, 0]).square())
