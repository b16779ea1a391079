"""The starting weights of the two papers' networks, both of which were written in Keras."""

from torch import nn


def initialise_as_keras(network: nn.Module) -> None:
    """Glorot-uniform weights and zero biases, in place."""
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        else:
            nn.init.xavier_uniform_(parameter)
