import re
from pathlib import Path

import pytest

import fireds


@pytest.mark.parametrize("name", fireds.__all__)
def test_a_public_name_is_the_function_or_class_of_that_name(name):
    assert getattr(fireds, name).__name__ == name


def test_the_example_in_the_manual_runs(new_user):
    page = (Path(__file__).parents[2] / "docs" / "workspace.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    user = new_user()
    assert "map50" in user.run_python("-c", example)
    assert (user.folder / "dataset" / "annotations" / "test.json").is_file()
    assert user.attempts.read_text() == ""
