import pytest

from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.search.ledger import Ledger, Trial


@pytest.mark.parametrize(("error", "winner"), [(2.99, 0), (2.9, 1)])
def test_a_lead_that_chance_explains_does_not_displace_the_first_trial(tmp_path, error, winner):
    trials = [Trial(n, {}, None, "finished", error=own) for n, own in enumerate([3.0, error])]
    assert Ledger(RunFolder.at(tmp_path), {}, "", trials=trials).ranked[0].number == winner
