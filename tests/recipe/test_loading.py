import tomllib

import pytest

from dgtf import InputError
from dgtf.experiments.sweep import vary
from dgtf.recipe import catalogue
from dgtf.recipe.loading import load_recipe, parse_override
from dgtf.recipe.schema import Recipe


def test_every_file_and_every_method_on_every_data_set_is_valid_and_survives_being_written():
    words = catalogue.additions().keys() - {"f", "direct", "frozen", "dinov2_gpu"}
    for name in [*catalogue.files_in(), *(f"{data}_{word}" for data in catalogue.data_sets() for word in words)]:
        recipe = load_recipe(name)
        assert recipe.name == name
        assert Recipe.parse(tomllib.loads(recipe.to_toml())) == recipe


@pytest.mark.parametrize(
    ("name", "base", "changes"),
    [
        ("custom_dsu", "custom_erm", {"method.name": "dsu"}),
        ("office_home_coral", "office_home_erm", {"method.name": "coral"}),
        ("digits4_ampmix_negate", "digits4_erm", {"data.amplitude_mix": 1.0, "data.negate_channels": True}),
        ("pacs_auglearn_f_direct", "pacs_auglearn", {"method.space": "frequency", "method.learning": "direct"}),
        ("pacs_rsc_cpu", "pacs_erm_cpu", {"method.name": "rsc"}),
        ("pacs_cutout_sgd", "pacs_erm_sgd", {"method.name": "cutout"}),
        (
            "pacs_vdn_resnet50",
            "pacs_vdn",
            {"model.backbone": "resnet50", "model.weights": "hf://timm/resnet50.tv_in1k"},
        ),
        ("custom_microscopy_mixstyle", "custom_microscopy", {"method.name": "mixstyle"}),
    ],
)
def test_a_name_stands_for_its_base_with_each_word_added(name, base, changes):
    assert load_recipe(name) == load_recipe(base, {**changes, "name": name})


def test_a_pairs_own_file_is_the_base_of_longer_names():
    recipe = load_recipe("office_home_mixstyle_auglearn_f")
    assert (recipe.method.space, recipe.method.base.stages) == ("frequency", ("layer1", "layer2"))


@pytest.mark.parametrize(
    "name", ["pacs", "pacs_cpu", "pacs_vdn_dsu", "pacs_auglearn_erm", "pacs_vdm", "vdn", "pacs" + "_ampmix" * 30]
)
def test_a_name_outside_the_rule_is_refused(name):
    with pytest.raises(InputError, match="There is no recipe"):
        load_recipe(name)


@pytest.mark.parametrize(
    ("recipe", "control"),
    [("pacs_vdn", "pacs_ampmix"), ("digits4_vdn", "digits4_ampmix"), ("pacs_auglearn", "pacs_erm_sgd")],
)
def test_a_method_differs_from_its_control_in_nothing_else(recipe, control):
    assert load_recipe(recipe, {"method.name": "erm", "name": control}) == load_recipe(control)


def test_recipes_that_each_extend_the_last_twice_are_refused_before_they_multiply(tmp_path):
    (tmp_path / "0.toml").write_text("train.seed = 1")
    for number in range(1, 31):
        (tmp_path / f"{number}.toml").write_text(f"extends = ['{number - 1}', '{number - 1}']")
    with pytest.raises(InputError, match="over 100 recipes"):
        load_recipe(tmp_path / "30.toml")


def test_pacs_vdn_paper_has_the_papers_settings():
    recipe = load_recipe("pacs_vdn_paper")
    method, train = recipe.method, recipe.train
    assert (method.reg_weight, method.rec_weight, method.gan_weight, method.networks) == (0.1, 1, 1, "paper")
    assert (train.batch_size, recipe.data.image_size, recipe.data.size_before_crop) == (24, (224, 224), (280, 280))
    assert {(o.name, o.learning_rate) for o in (train.optimizer, *train.auxiliary.values())} == {("rmsprop", 5e-5)}


@pytest.mark.parametrize("variants", catalogue.files_in("variants"))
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
        ("a" + ".a" * 30_000 + "=1", "over 200 dots"),
        ("a={a" + ".a" * 30_000 + "=1}", "over 200 dots"),
        ("train.auxiliary.generater.name=sgd", "Did you mean 'generator'"),
        ("train.seed", "KEY=VALUE"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named_with_its_nearest_remedy(text, message):
    with pytest.raises(InputError, match=message):
        load_recipe("digits4_vdn", dict([parse_override(text)]))


def test_extends_merges_tables_and_finds_files_and_data_beside_the_recipe(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "digits4_vdn"\n[data]\npath = "images"\n[method]\nrec_weight = 2')
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfextends = "base.toml"\r\ntrain.optimizer.momentum = 0.5\r\n')
    recipe = load_recipe(tmp_path / "mine.toml", {"data.image_size": [20, 30]})
    assert (recipe.name, recipe.data.path, recipe.data.image_size) == ("mine", str(tmp_path / "images"), (20, 30))
    assert (recipe.method.rec_weight, recipe.method.networks) == (2, "light")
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
        ("a" + ".a" * 30_000 + " = 1", "over 200 dots"),
        ("[a" + ".a" * 30_000 + "]", "over 200 dots"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "other.toml").write_text('extends = "mine"')
    (tmp_path / "mine.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.toml")


def test_the_best_resnet18_recipe_ends_with_averaged_weights():
    assert load_recipe("pacs_best_resnet18").train.select == "average"
