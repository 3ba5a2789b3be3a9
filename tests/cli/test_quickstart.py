import pytest

from dgtf.runs import Run
from tests.helpers import command


@pytest.mark.slow
def test_the_quickstart_reaches_its_score(tmp_path):
    assert command("train", "--recipe=quickstart", "--out", tmp_path) == 0
    result = Run(tmp_path).result
    assert result["val_accuracy"] > 0.93
    assert result["target_accuracy"] > 0.78  # It scores 0.86, and each processor rounds its own way.
    assert result["findings"] == []
