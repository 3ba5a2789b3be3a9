import tomllib

import pytest

from dgtf import InputError
from dgtf.experiments.sweep import vary
from dgtf.recipe.loading import builtin_recipes, load_recipe, parse_override
from dgtf.recipe.schema import Recipe


@pytest.mark.parametrize("name", builtin_recipes())
def test_every_builtin_recipe_is_valid_says_how_to_run_it_and_survives_being_written(name):
    recipe = load_recipe(name)
    assert recipe.name == name
    assert Recipe.parse(tomllib.loads(recipe.to_toml())) == recipe
    assert f"dgtf train --recipe {name}" in builtin_recipes()[name].read_text("utf-8")


@pytest.mark.parametrize("family", ["digits4_", "custom_"])
def test_a_familys_recipes_share_one_budget(family):
    names = [
        name
        for name in builtin_recipes()
        if name.startswith(family) and not name.endswith(("best", "best_cpu", "phone"))
    ]
    budgets = set()
    for recipe in map(load_recipe, names):
        train = recipe.train
        is_averaged = train.select in ("swad", "diwa")  # Which takes the place of the falling rate.
        optimizer = train.optimizer.model_copy(update={"schedule": "cosine"} if is_averaged else {})
        budgets.add((train.steps, train.batch_size, optimizer, recipe.model, recipe.data.image_size))
    assert len(budgets) == 1


def test_pacs_vdn_paper_has_the_papers_settings():
    recipe = load_recipe("pacs_vdn_paper")
    method, train = recipe.method, recipe.train
    assert (method.reg_weight, method.rec_weight, method.gan_weight, method.critic_every) == (0.1, 1, 1, 5)
    assert (train.batch_size, recipe.data.image_size, recipe.data.size_before_crop) == (24, (224, 224), (280, 280))
    assert {(o.name, o.learning_rate) for o in (train.optimizer, *train.auxiliary.values())} == {("rmsprop", 5e-5)}


@pytest.mark.parametrize("variants", builtin_recipes("variants"))
def test_ready_sweeps_give_distinct_recipes(variants):
    recipes = vary(load_recipe("pacs_vdn" if variants.startswith("vdn") else "pacs_auglearn"), variants)
    assert len({(recipe.method, recipe.data) for recipe in recipes}) == len(recipes) > 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.bach_size=3", "train: unknown key 'bach_size'. Did you mean 'batch_size'"),
        ("train.lr=0.1", "Did you mean 'optimizer.learning_rate'"),
        ("batch_size=3", "Did you mean 'train.batch_size'"),
        ("trian.seed=3", "unknown key 'trian'. Did you mean 'train'"),
        ("method.rec_wieght=1", "method: unknown key 'rec_wieght'. Did you mean 'rec_weight'"),
        ("method.name=vnd", "unknown name 'vnd'. Did you mean 'vdn'"),
        ("model.backbone=resnet19", "Did you mean 'resnet18'"),
        ("data.resize=Strech", "data.resize = 'Strech': no such choice. Did you mean 'stretch'"),
        ("train.batch_size=many", "train.batch_size = 'many': it should be a valid integer"),
        ("train.batch_size=true", "train.batch_size = True"),
        ("train.batch_size=0", "nearest valid value is 1"),
        ("data.amplitude_mix=2", "nearest valid value is 1"),
        ("train.optimizer.learning_rate=nan", "train.optimizer.learning_rate = nan"),
        ("train.optimizer=adam", "should be a table"),
        ("data.image_size=[32]", "data.image_size"),
        ("method.swap_ramp=[0.5, 0.1]", r"Did you mean \[0.1, 0.5\]"),
        ("train.auxiliary.generater.name=sgd", "Did you mean 'generator'"),
        ("train.seed", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_nearest_remedy(text, message):
    with pytest.raises(InputError, match=message):
        load_recipe("digits4_vdn", dict([parse_override(text)]))


def test_extends_merges_tables_and_finds_files_and_data_beside_the_recipe(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "digits4_vdn"\n[data]\npath = "images"\n[method]\nrec_weight = 2')
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfextends = "base.toml"\r\ntrain.optimizer.momentum = 0.5\r\n')
    recipe = load_recipe(tmp_path / "mine.toml", {"data.image_size": [20, 30]})
    assert (recipe.name, recipe.data.path, recipe.data.image_size) == ("mine", str(tmp_path / "images"), (20, 30))
    assert (recipe.method.rec_weight, recipe.method.networks) == (2, "compact")
    assert (recipe.train.optimizer.momentum, recipe.train.optimizer.learning_rate) == (0.5, 0.05)


def test_a_new_method_drops_the_old_ones_settings_unless_it_wraps_it():
    vdn = load_recipe("digits4_vdn")
    assert load_recipe(vdn, {"method.name": "erm"}).train.auxiliary == {}
    wrapped = load_recipe(vdn, {"method.name": "auglearn"})
    assert (wrapped.method.base, wrapped.train.auxiliary) == (vdn.method, vdn.train.auxiliary)
    rebased = load_recipe(wrapped, {"method.base.name": "mixstyle"})
    assert (rebased.method.base.name, rebased.train.auxiliary) == ("mixstyle", {})
    assert load_recipe(vdn, {"method.name": "auglearn", "method.base.name": "vdn"}) == wrapped


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('extends = "other"', "extends itself"),
        ("[data", "not TOML"),
        ("format = 99", "Upgrade dgtf"),
        ("data = 3", "table"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "other.toml").write_text('extends = "mine"')
    (tmp_path / "mine.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.toml")
