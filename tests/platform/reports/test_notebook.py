from xml.etree import ElementTree

from upath import UPath

from cmbforge.platform.evaluate import Result
from cmbforge.platform.forecast import Forecast
from cmbforge.platform.reports.score_tables import Table
from cmbforge.platform.reproduce import Reproduction
from cmbforge.platform.tune import Search

TABLE = Table(["<name>", "σ"], [["a & b", "0.1"]], "<title>", "<caption>")
RESULT = Result(None, UPath("<run>"), {"verdict": "<good>", "notes": ["<note>"]}, TABLE)
CELLS = ["<name>", "σ", "a & b", "0.1"]


def shown(thing):
    """The texts that a browser would show. Markup that was not escaped does not parse."""
    page = ElementTree.fromstring(f"<body>{thing._repr_html_()}</body>")
    return [text for text in page.itertext() if text.strip()]


def test_a_table_and_a_result():
    assert shown(TABLE) == ["<title>", *CELLS, "<caption>"]
    assert repr(TABLE) == "| <name> | σ |\n| --- | --- |\n| a & b | 0.1 |"
    assert shown(RESULT) == ["<good>", *CELLS, "<note>", "Report: <run>/report.html"]
    assert repr(RESULT) == "<Result: <good>. Report: <run>/report.html>"


def test_a_search_shows_its_trials_and_then_its_best():
    search = Search(TABLE, None, RESULT)
    assert shown(search) == shown(TABLE) + shown(RESULT)
    assert repr(RESULT) in repr(search)


def test_a_reproduction_shows_what_failed():
    found = Reproduction(TABLE, ["tau: <why>"])
    assert shown(found)[1:] == [*CELLS, "<caption>", "Failed: tau: <why>"]
    assert repr(found) == "<Reproduction: 1 row(s), and 1 failed>"


def test_a_forecast_shows_each_bound_or_its_absence():
    texts = shown(
        Forecast({"tau": 0.00204, "<r>": None}, "exact", 2 * 10**9, 10**9, None, 90, 2 * 10**9)
    )
    assert texts[3:7] == ["tau", "0.00204", "<r>", "no bound"]
    assert texts[-3] == "Disk: 2.00 GB."
    assert texts[-1].startswith("Time: roughly 1.5 minutes")
