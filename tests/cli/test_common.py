import sys
from importlib.metadata import version

import pandas as pd
import pytest

from fireds.cli.common import print_table, say


@pytest.fixture
def on_a_terminal(capsys, monkeypatch):
    def lines_of(printer, value):
        monkeypatch.setenv("COLUMNS", "40")
        monkeypatch.setenv("TTY_COMPATIBLE", "0")  # No colours.
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        printer(value)
        return capsys.readouterr().out.splitlines()

    return lines_of


def test_a_wide_table_is_printed_in_blocks_and_loses_nothing(on_a_terminal):
    numbers = {f"count_{place}": 1_000_000 + place for place in range(6)}
    lines = on_a_terminal(print_table, pd.DataFrame([{"source": "dfire", **numbers, "path": "z" * 70}]))
    text = "\n".join(lines)
    assert max(map(len, lines)) <= 40
    assert (text.count("dfire"), text.count("z")) == (3, 70)
    assert all(f"{number:,}" in text for number in numbers.values())


def test_prose_is_wrapped_at_spaces_and_a_command_is_not(on_a_terminal):
    command = "Next: fireds ingest 'a folder with a rather long name'"
    assert on_a_terminal(say, f"{'eleven-long ' * 4}\n{command}") == [
        " ".join(["eleven-long"] * 3),
        "eleven-long",
        command,
    ]


def test_the_version(cli):
    assert cli("--version").out == f"fireds {version('fireds')}\n"
