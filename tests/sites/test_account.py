from types import SimpleNamespace

import pytest

from dgtf.sites.account import more_labels_pay


@pytest.mark.parametrize(("site", "pays"), [(0.6, True), (0.79, False), (1.0, False)])
def test_more_labels_pay_only_at_a_site_well_below_the_sources(site, pays):
    estimate, sources = SimpleNamespace(after=SimpleNamespace(value=site)), SimpleNamespace(value=0.8)
    assert more_labels_pay(estimate, sources) is pays
