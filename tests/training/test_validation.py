import numpy as np
import pytest

from dgtf.data.opening import open_data
from dgtf.evaluation.outputs import Observer
from dgtf.networks.precision import float32_copy
from dgtf.training.planning.plan import make_plan
from dgtf.training.trainer import Trainer
from tests.helpers import tiny_recipe


@pytest.mark.parametrize(
    ("change", "first"),
    [({}, 9), ({"train.steps": 1000}, 27), ({"train.select": "best"}, 27), ({"train.metric": "balanced_accuracy"}, 27)],
)
def test_only_a_short_runs_validations_that_decide_nothing_take_a_sample(domains, monkeypatch, change, first):
    seen, observe = [], Observer.__call__
    monkeypatch.setattr("dgtf.training.trainer._FEWEST_VALIDATED", 9)
    monkeypatch.setattr(Observer, "__call__", lambda *given: seen.append(given[1]) or observe(*given))
    trainer = Trainer(make_plan(tiny_recipe(domains, change), open_data(str(domains))))
    trainer.validate()
    assert trainer.validation_outputs is None
    trainer.method.step.assign(trainer.recipe.train.steps)
    trainer.validate()
    assert list(map(len, seen)) == [first, 27]
    assert len(set(zip(seen[0].index.domains, seen[0].labels, strict=True))) == 9


def test_the_last_validation_in_half_precision_is_that_of_the_float32_model_that_ships(domains):
    recipe = tiny_recipe(domains, {"train.precision": "mixed_bfloat16"})
    trainer = Trainer(make_plan(recipe, open_data(str(domains))))
    trainer.method.step.assign(recipe.train.steps)
    trainer.validate()
    classifier = trainer.method.classifier
    full, half = (Observer(each)(trainer.validation).logits for each in (float32_copy(classifier), classifier))
    np.testing.assert_array_equal(trainer.validation_outputs.logits, full)
    assert (half != full).any()


def test_the_batches_start_no_tuner_whose_sleep_would_hold_up_the_end_of_a_run(domains):
    trainer = Trainer(make_plan(tiny_recipe(domains, {}), open_data(str(domains))))
    assert trainer.batches(range(2)).options().autotune.enabled is False
