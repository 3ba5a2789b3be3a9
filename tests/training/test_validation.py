import pytest

from dgtf.data.opening import open_data
from dgtf.evaluation.outputs import Observer
from dgtf.training.plan import make_plan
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
    assert (trainer.validation_outputs is None) == (first < 27)
    trainer.method.step.assign(trainer.recipe.train.steps)
    trainer.validate()
    assert list(map(len, seen)) == [first, 27]
    assert len(set(zip(seen[0].index.domains, seen[0].labels, strict=True))) == 9
