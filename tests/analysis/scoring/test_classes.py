from dataclasses import replace

import numpy as np

from cmbforge.analysis.scoring.classification import evaluate_classes
from cmbforge.platform.reports.class_view import ClassView
from cmbforge.simulations.samples import ChunksInMemory


class Signs:
    """A labelled sky of a user's own, which cannot be placed."""

    def draw_labelled(self, split, samples, *, rng):
        labels = samples % 2
        return np.ones((len(samples), 1, 192)) * (2 * labels - 1)[:, None, None], labels, samples


def test_a_sky_that_cannot_be_placed_gets_no_test_of_position(experiment):
    simulator = replace(experiment(bounds={"sign": (0, 1)}), sky=Signs())
    test = ChunksInMemory([simulator.simulate(1, "test", range(10))])
    found = evaluate_classes(
        test, simulator.priors, lambda maps: np.tile([0.2, 0.8], (len(maps), 1)), simulator
    )
    assert found.verdict == "Wrong on 50.00% of the test maps"
    assert [row[0] for row in ClassView(found).brief_table(found.metrics()).rows] == ["random"]
