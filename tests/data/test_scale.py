"""The one scale of a run's deep images."""

import numpy as np
import pytest
import tifffile

import dgtf
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import decode
from dgtf.data.pixels.resizing import eight_bits
from dgtf.data.pixels.scaling import find_scale, misfit_findings
from dgtf.runs import Run
from dgtf.settings.scale import ANY_DEPTH, BY_BRIGHTEST, Scale
from tests.helpers import tiny_classifier, tiny_recipe, write_image

RAMP = np.linspace(0, 1, 32 * 32, endpoint=False).reshape(32, 32)


def site(folder, low, high, dtype=np.uint16, hot=None):
    """Dim and bright images."""
    for number in range(6):
        samples = (low + (high - low) * RAMP * (0.2 if number % 2 else 1)).astype(dtype)
        if hot is not None:
            samples[number, 3] = samples[:, 20] = hot
        (folder / f"class{number % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"class{number % 2}/{number}.tif", samples)
    return sorted(folder.rglob("*.tif"))


@pytest.mark.parametrize(
    ("ranges", "spans"),
    [
        ([(0, 4000), (100, 3000)], [(0, 4096)]),
        ([(0, 4000), (0, 900)], [(0, 4096)]),
        ([(0, 4000), (0, 60000)], [(0, 4096), (0, 65536)]),
    ],
)
def test_the_sources_share_a_span_that_hot_pixels_and_columns_do_not_move(tmp_path, ranges, spans):
    for number, (low, high) in enumerate(ranges):
        site(tmp_path / f"site{number}", low, high, hot=65535)
    assert list(find_scale(open_data(str(tmp_path))).spans) == spans


@pytest.mark.parametrize(
    ("low", "high", "dtype", "odd"), [(-1000, 400, np.int16, -32768), (29000, 31000, np.uint16, 0)]
)
def test_signed_and_narrow_values_are_spread_over_most_grey_levels(tmp_path, low, high, dtype, odd):
    paths = site(tmp_path, low, high, dtype, hot=odd)
    scale = find_scale(open_data(str(tmp_path)))
    column = decode(paths[0], scale)[:, 0, 0].astype(int)
    assert (np.diff(column) > 0).all()
    assert column[-1] - column[0] > 160
    assert misfit_findings(paths, scale) == []


@pytest.mark.parametrize(
    ("high", "words"), [(3500, None), (2000, None), (60000, "their pixels are cut off"), (250, "only 15 grey levels")]
)
def test_a_site_that_does_not_fit_is_told_both_ranges(tmp_path, high, words):
    site(tmp_path / "source", 0, 4000)
    found = misfit_findings(site(tmp_path / "new", 0, high), find_scale(open_data(str(tmp_path / "source"))))
    assert len(found) == bool(words)
    assert all(words in each.summary and "4095 as white" in each.summary for each in found)


def test_without_deep_sources_a_hot_pixel_is_still_ignored_and_an_old_model_reads_as_it_did(domains):
    samples = (4096 * RAMP).astype(np.uint16)
    samples[0, 0] = 65535
    assert find_scale(open_data(str(domains))) == ANY_DEPTH
    np.testing.assert_array_equal(decode(samples, ANY_DEPTH)[1:, :, 0], samples[1:] >> 4)
    np.testing.assert_array_equal(decode(samples, Scale.stored(None))[..., 0], samples >> 8)


@pytest.mark.parametrize("scale", [ANY_DEPTH, BY_BRIGHTEST, Scale(((-300, 2000),)), Scale(((900, 1100), (0, 16384)))])
def test_the_graph_scales_as_the_decoder_does(scale):
    for low, high, hot in [(0, 200, 0), (950, 1050, 1), (950, 1050, 40), (0, 4000, 6), (0, 4000, 7), (0, 65535, 0)]:
        samples = np.random.default_rng(0).integers(low, high, (32, 32, 3), np.uint16)
        samples.reshape(-1, 3)[:hot, 0] = 65535
        np.testing.assert_array_equal(eight_bits(samples.astype(np.int32), scale), decode(samples, scale))


def test_a_classifier_keeps_its_scale_and_one_without_gets_the_old_rule():
    classifier = tiny_classifier()
    classifier.scale = Scale(((-5, 900),), fill=0.5)
    assert dgtf.Classifier.from_config(classifier.get_config()).scale == classifier.scale
    config = classifier.get_config()
    del config["scale"]
    assert dgtf.Classifier.from_config(config).scale == BY_BRIGHTEST
    with pytest.raises(dgtf.InputError, match="damaged"):
        Scale.stored({"spans": [[4, 4]], "outliers": 0, "fill": 0})


@pytest.mark.slow
def test_every_form_of_a_model_reads_with_the_scale_of_its_sources(tmp_path):
    """The classes differ only in brightness, by a factor that scaling each image by itself would undo."""
    random, data, run = np.random.default_rng(0), tmp_path / "data", tmp_path / "run"
    for domain in ("blue", "green", "red"):
        for name, top in (("dim", 1000), ("bright", 4000)):
            for number in range(12):
                samples = random.integers(top // 2, top, (16, 16), np.uint16)
                samples[number, 0] = 65535 if domain == "red" else samples[number, 0]
                write_image(data / domain / name / f"{number}.png", samples)
    result = dgtf.train(tiny_recipe(data, {"train.steps": 80}), out=run)
    assert (result["target_accuracy"], result["scale"]["spans"], result["findings"]) == (1, [[0, 4096]], [])
    dgtf.export(run, tmp_path / "lite", format="tflite")
    for model in (run, run / "savedmodel", tmp_path / "lite", Run(run).load_classifier()):
        assert dgtf.evaluate(model, data / "red")["accuracy"] == 1
    assert dgtf.train(run / "recipe.toml", out=run, resume=True, data=data.rename(tmp_path / "moved")) == result
