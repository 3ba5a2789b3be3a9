"""What a recipe becomes on given data: few domains a step, several targets, and the forecast."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.data.batches import BatchOrder, Examples
from dgtf.data.index import Index, Row
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import Recipe
from dgtf.training import forecast
from dgtf.training.planning.plan import make_plan
from dgtf.training.trainer import Trainer
from tests.helpers import TINY_VDN, tiny_recipe, write_image
from tests.training.test_runs import trainer_for


def sites(names):
    return Index.from_rows(Path(), (Row(f"{d}/{c}/{n}", c, str(d)) for d in names for c in "xy" for n in range(4)))


def planned(count, overrides, **options):
    return make_plan(load_recipe(Recipe(), overrides), sites(range(count)), **options)


@pytest.mark.parametrize(
    ("count", "batch_size", "replicas", "expected"),
    [
        (3, 128, 1, (0, 3, 126)),
        (12, 24, 1, (0, 12, 24)),
        (13, 24, 1, (4, 4, 24)),
        (300, 48, 1, (6, 6, 48)),
        (12, 24, 2, (3, 3, 24)),
        (3, 3, 1, (0, 3, 3)),
    ],
)
def test_a_step_draws_few_domains_only_when_all_would_not_get_two_images(count, batch_size, replicas, expected):
    plan = planned(count, {"train.batch_size": batch_size}, replicas=replicas)
    assert (plan.recipe.train.domains_per_step, plan.domains_per_step, plan.recipe.train.batch_size) == expected
    assert (
        make_plan(load_recipe(plan.recipe, {"name": "recipe"}), sites(range(count)), replicas=replicas).recipe
        == plan.recipe
    )


def test_a_run_that_began_with_one_image_a_domain_goes_on_so_and_is_warned(caplog):
    earlier = load_recipe(Recipe(), {"train.batch_size": 20, "train.steps": 9, "method.name": "coral"})
    plan = planned(20, {"train.batch_size": 24, "train.steps": 9, "method.name": "coral"}, earlier=earlier)
    assert (plan.recipe, plan.domains_per_step) == (earlier, 20)
    assert "penalty of zero" in caplog.text


def test_few_domains_a_step_are_balanced_keep_their_lanes_and_cover_every_image():
    index = sites(range(12))
    examples, names = Examples(index, np.zeros(len(index)), None, {}), np.array(index.domain_names)
    order, by_lane = (BatchOrder(examples, 12, 0, False, lanes=3, number_lanes=flag) for flag in (False, True))
    batches = np.array([order.rows(step) for step in range(8)])
    assert Counter(batches.ravel()) == dict.fromkeys(range(96), 1)
    for step in (7, 2):
        np.testing.assert_array_equal(by_lane.rows(step), batches[step])
        assert list(names[order.domains(step)]) == list(index.domains[batches[step]])
        assert list(Counter(order.domains(step)).values()) == [4, 4, 4]
        assert list(by_lane.domains(step)) == [0, 1, 2] * 4
    assert [len(set(index.domains[batches[:, lane::3]].ravel())) for lane in range(3)] == [4, 4, 4]


@pytest.fixture(scope="module")
def many_sites(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    for path in sites(range(30)).paths:
        write_image(root / f"{path}.png", random.integers(0, 255, (16, 16, 3), np.uint8))
    return root


@pytest.mark.parametrize(
    ("method", "term"),
    [
        ({"name": "coral"}, "coral"),
        ({"name": "irm"}, "penalty"),
        ({"name": "mldg"}, "held_out"),
        pytest.param(
            {"name": "auglearn", "inner_steps": 2, "base": {"name": "coral"}}, "coral", marks=pytest.mark.slow
        ),
        pytest.param({"name": "vdn", **TINY_VDN}, "reg", marks=pytest.mark.slow),
    ],
)
def test_thirty_small_sites_give_every_methods_loss_something_to_work_with(many_sites, method, term):
    trainer = trainer_for(
        many_sites, {"method": method, "data.target": "none", "train.steps": 2, "train.batch_size": 32}
    )
    trainer.fit()
    (record,) = (record for record in trainer.journal.records if term in record)
    assert record[term] != 0
    assert trainer.method.num_domains == (5 if method["name"] == "auglearn" else 30)


@pytest.mark.parametrize(
    ("target", "expected"), [("a,b", ["a,b"]), ("C, a", ["a", "c"]), (["c", "a,b"], ["a,b", "c"]), (["c"], ["c"])]
)
def test_targets_stand_between_commas_unless_a_domain_has_that_name(target, expected):
    index = sites(["a", "b", "c", "a,b"])
    plan = make_plan(load_recipe(Recipe(), {"data.target": target}), index)
    assert plan.targets == make_plan(plan.recipe, index).targets == expected
    assert not set(expected) & {*plan.sources.train.domains, *plan.sources.validation.domains}


def test_one_source_and_several_targets_is_one_run_with_a_score_for_each(domains, tmp_path):
    result = dgtf.train(tiny_recipe(domains, {"train.steps": 30}), target=["red", "green", "blue"], out=tmp_path)
    assert (result["sources"], result["targets"], result["target"]) == (
        ["grey"],
        ["blue", "green", "red"],
        "blue,green,red",
    )
    scores = [result["domains"][name] for name in result["targets"]]
    assert [(each["role"], each["images"]) for each in scores] == [("target", 36)] * 3
    assert result["target_accuracy"] == pytest.approx(np.mean([each["accuracy"] for each in scores]))


def test_a_run_says_once_how_long_it_expects_to_take(domains, monkeypatch, caplog):
    monkeypatch.setattr(forecast, "can_tell", lambda steps, seconds: steps >= 2)
    with caplog.at_level("INFO", "dgtf"):
        trainer_for(domains).fit()
    assert caplog.text.count("expect about") == 1


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("pacs_erm", "--recipe pacs_erm_cpu."),
        ("pacs_mixstyle", "--recipe pacs_mixstyle_cpu."),
        ("custom_best", "--recipe custom_best_cpu."),
        ("office_home_erm", "--out."),
    ],
)
def test_days_on_a_cpu_come_with_the_steps_or_the_recipe_that_fit(name, remedy, caplog):
    recipe = load_recipe(name, {"train.steps": 20_010})
    forecast.announce(recipe, 10, 13.0, on_cpu=False)
    forecast.announce(recipe, 10, 1.0, on_cpu=True)
    forecast.announce(recipe, 10, 13.0, on_cpu=True)
    (warning,) = caplog.messages
    assert "about 3 days" in warning
    assert "--steps 280 " in warning
    assert warning.endswith(remedy)


@pytest.mark.parametrize("error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "OOM")])
def test_running_out_of_memory_names_the_two_keys_that_help(domains, tmp_path, monkeypatch, error):
    def fit(*arguments):
        raise error

    monkeypatch.setattr(Trainer, "fit", fit)
    with pytest.raises(dgtf.RunError, match=r"train.batch_size \(now 12\) or data.image_size \(now 16 x 16\)"):
        dgtf.train(tiny_recipe(domains), out=tmp_path)
