"""Copies of a picture are found in any usual form, and pictures that only look alike are not."""

import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

from dgtf.data.checks import copies
from dgtf.data.checks.copies import find_copies, twins_among
from dgtf.data.checks.fingerprints import print_of, read_prints
from dgtf.data.opening import open_data
from dgtf.recipe.loading import load_recipe
from dgtf.settings.scale import ANY_DEPTH
from dgtf.training.planning.plan import make_plan
from dgtf.training.sources import load_sources
from tests.helpers import tiny_recipe, write_domains, write_image

PHOTO = load_sample_image("china.jpg")
CUTS = [PHOTO[top : top + 96, left : left + 128] for top in (130, 230, 330) for left in range(0, 500, 40)]
CHANGES = {
    "lossless": lambda image, path: image.save(path, "BMP"),
    "recompressed": lambda image, path: image.save(path, "JPEG", quality=75),
    "half": lambda image, path: image.reduce(2).save(path, "PNG"),
    "half and recompressed": lambda image, path: image.resize((64, 48)).save(path, "JPEG", quality=75),
    "stretched": lambda image, path: image.resize((224, 224), Image.Resampling.BILINEAR).save(path, "WEBP", quality=90),
}


def written(folder, pictures, suffix="png"):
    return [write_image(folder / f"{number}.{suffix}", pixels) for number, pixels in enumerate(pictures)]


@pytest.mark.parametrize("change", CHANGES)
def test_each_copy_is_joined_to_its_own_original_and_no_other(tmp_path, change):
    paths = written(tmp_path, CUTS)
    for number, pixels in enumerate(CUTS):
        paths.append(tmp_path / f"copy{number}")
        CHANGES[change](Image.fromarray(pixels), paths[-1])
    assert find_copies(paths, ANY_DEPTH).tolist() == 2 * list(range(len(CUTS)))


def test_digits_that_look_alike_are_hardly_ever_joined(tmp_path):
    paths = written(tmp_path, (load_digits().images * 15.9).astype(np.uint8))
    assert (find_copies(paths, ANY_DEPTH) != np.arange(len(paths))).mean() < 0.002


def test_a_small_mark_another_colour_or_new_grain_makes_another_picture(tmp_path):
    random, sky = np.random.default_rng(0), PHOTO[:96, 400:528].clip(60, 235)
    marked = sky.copy()
    marked[40:43, 40:43] -= 50
    shots = [(sky + random.normal(0, 3, (96, 128, 1))).astype(np.uint8) for _ in range(2)]
    for number, pair in enumerate([(sky, marked), (CUTS[14], CUTS[14][..., ::-1]), shots]):
        assert find_copies(written(tmp_path / str(number), pair), ANY_DEPTH).tolist() == [0, 1]


def test_a_still_scenes_frames_are_no_copies_and_take_linear_work(tmp_path, monkeypatch):
    random, compared, same_picture = np.random.default_rng(0), [], copies.same_picture
    monkeypatch.setattr(copies, "same_picture", lambda *pair: compared.append(pair) or same_picture(*pair))
    for noise in (0.4, 6):  # With the first, any two pass as copies. With the second, none do.
        frames = [
            (CUTS[0][:32, :32] * 0.8 + random.normal(25, noise, (32, 32, 1))).astype(np.uint8) for _ in range(150)
        ]
        compared.clear()
        assert len(set(find_copies(written(tmp_path / str(noise), frames), ANY_DEPTH))) == 150
        assert 100 < len(compared) <= 6 * 150


def test_an_unreadable_file_is_alone_and_one_that_is_gone_is_known_by_its_print(tmp_path):
    known = written(tmp_path / "gone", CUTS[:3])
    prints = read_prints(known, ANY_DEPTH)
    shutil.rmtree(tmp_path / "gone")
    paths = [*written(tmp_path, CUTS[2:4], "jpg"), *known[:2]]
    twins, pictures = twins_among(known, prints, paths, read_prints(paths, ANY_DEPTH), ANY_DEPTH)
    assert (twins.tolist(), len(set(pictures))) == ([2, -1, -1, -1], 4)


def test_prints_stay_as_runs_have_stored_them():
    pixels = (np.arange(24 * 27 * 3).reshape(24, 27, 3) ** 2 // 97 % 256).astype(np.uint8)
    assert print_of(pixels) == (
        "3aaec334d8cfa562",
        "lhIXFSk5P34YAAAAGwAAACQ4TV12jWVeg4CtXmCiklaFiWqYYZphkohve4lnhoqHfn14joqBhYJ6cYSDgoOAbIZ+g3B6jXtrh3Z/hHh/cn8=",
    )


def picture_of(path):
    return path.replace("again", "").replace("small", "").replace("val/", "").replace("train/", "").rpartition(".")[0]


def sources_of(data, **options):
    return load_sources(make_plan(tiny_recipe(data), open_data(str(data)), **options))


@pytest.fixture(scope="module")
def thrice(tmp_path_factory):
    data = write_domains(tmp_path_factory.mktemp("thrice"), per_class=8)
    for path in list(data.rglob("*.*")):
        shutil.copy(path, path.with_stem(f"again{path.stem}"))
        Image.open(path).save(path.with_name(f"small{path.stem}.jpg"), quality=90)
    return data


def test_dgtfs_own_split_keeps_a_pictures_copies_on_one_side(thrice):
    images = sources_of(thrice)
    train, validation = ({picture_of(path) for path in part.index.paths} for part in (images.train, images.validation))
    assert (len(train), len(validation), train & validation) == (54, 18, set())
    assert (len(images.train), len(images.validation)) == (162, 54)
    assert len(set(images.validation.index.groups)) == 18  # So an interval counts pictures, and not files.


def test_a_run_that_has_begun_keeps_its_stored_split(thrice):
    by_name = make_plan(tiny_recipe(thrice), open_data(str(thrice))).sources
    record = {role: [[path] for path in getattr(by_name, role).paths] for role in ("train", "validation")}
    assert sources_of(thrice, record=record).validation.index.paths.tolist() == by_name.validation.paths.tolist()


@pytest.mark.parametrize(("dataset", "validated"), [("own", 18), ("pacs", 19)])
def test_a_given_split_loses_its_copies_of_training_images_unless_it_is_a_benchmarks(tmp_path, dataset, validated):
    data = write_domains(tmp_path / "train", per_class=6).parent
    for path in list(data.glob("train/*/*/[45].*")):
        (moved := data / "val" / path.relative_to(data / "train")).parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    Image.open(data / "train/blue/bär/0.png").save(data / "val/blue/bär/copy.jpg", quality=90)
    recipe = load_recipe(tiny_recipe(data), {"data.dataset": dataset})
    images = load_sources(make_plan(recipe, open_data(str(data), dataset)))
    assert (len(images.train), len(images.validation), len(images.validation_overlap)) == (
        36,
        validated,
        19 - validated,
    )
