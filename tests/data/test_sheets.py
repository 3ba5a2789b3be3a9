import numpy as np

from dgtf.data.checks.check import check_data
from dgtf.data.opening import open_data
from dgtf.data.pixels.sheets import contact_sheet
from tests.helpers import write_image


def test_the_checks_sheet_names_each_class_above_its_column(tmp_path):
    def sheet(second):
        for name in ("ant", second):
            write_image(tmp_path / second / "site" / name / "0.png")
        return np.asarray(check_data(open_data(str(tmp_path / second))).sheet)

    one, other = sheet("bär"), sheet("bör")
    rows, columns = np.nonzero((one != other).any(axis=2))
    assert rows.max() < one.shape[0] - 72
    assert columns.min() > one.shape[1] - 75


def test_long_names_that_differ_only_at_their_ends_are_told_apart():
    row = {"site": [np.zeros((8, 8, 3))]}
    one, other = (contact_sheet(row, columns=[f"{'a long name ' * 9}{end}"]) for end in "12")
    assert one.height < 400
    assert one.tobytes() != other.tobytes()
