from types import SimpleNamespace

import keras
import numpy as np
import pytest

import dgtf
from dgtf.recipe.schema import TrainSettings
from dgtf.training.selection import SELECTIONS


def selecting(**settings):
    """A classifier that is one number."""
    classifier = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
    )
    settings = TrainSettings.parse(settings)
    return classifier.weights[0], SELECTIONS[settings.select](SimpleNamespace(classifier=classifier), settings)


def valley_as_printed(losses):
    """Algorithm 1 of Cha et al., from 0."""
    start = next(at for at in range(len(losses)) if losses[at] == min(losses[at : at + 3]))
    limit = 1.3 * np.mean(losses[start : start + 3])
    return start, next(at - 6 for at in range(start + 6, len(losses)) if limit < min(losses[at - 5 : at + 1]))


@pytest.mark.parametrize("seed", range(6))
def test_swad_averages_every_step_of_the_papers_interval(seed):
    losses = (1 + np.linspace(-1.5, 2.5, 30) ** 2 + np.random.default_rng(seed).uniform(0, 0.5, 30)).tolist()
    losses[-1] = 0.0  # Long after the valley has ended.
    weight, swad = selecting(select="swad", steps=90, validations=30)
    for step in range(1, 91):
        weight.assign([[step**2]])
        swad.after_step(step - 1, step)
        if step % 3 == 0:
            swad.after_validation(step, 0.5, losses[step // 3 - 1])
    first, last = (3 * (at + 1) for at in valley_as_printed(losses))
    assert swad.apply([]) == last
    assert weight.numpy().item() == pytest.approx(np.mean(np.arange(first, last + 1) ** 2), rel=1e-5)


@pytest.mark.parametrize(("start", "ends"), [(0.4, [10 + 5 + 6, 10 + 7 + 8, 10 + 9 + 10]), (0.0, [10, 19, 28])])
def test_diwa_averages_branches_that_each_start_from_the_trunk(start, ends):
    weight, diwa = selecting(select="diwa", steps=10, average_from=start, branches=3)
    for step in range(1, 11):
        weight.assign_add([[step]])
        diwa.after_step(step - 1, step)
    diwa.apply([])
    assert weight.numpy().item() == pytest.approx(np.mean(ends))


def test_swad_says_when_it_found_no_valley(caplog):
    weight, swad = selecting(select="swad", steps=10, validations=10)
    for step in range(1, 11):
        weight.assign([[step]])
        swad.after_step(step - 1, step)
        swad.after_validation(step, 0.5, 1 / step)
    assert (swad.apply([]), weight.numpy().item()) == (10, 10)
    assert "still falling" in caplog.text


def test_swad_asks_for_a_curve():
    with pytest.raises(dgtf.InputError, match="train.validations to 10"):
        TrainSettings.parse({"select": "swad"})
