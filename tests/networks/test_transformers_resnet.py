"""Against a forward pass in NumPy, written from the format alone."""

import json

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

import dgtf
from dgtf.networks.backbones import BACKBONES
from dgtf.recipe.loading import load_recipe
from dgtf.settings.models import ModelSettings

WIDTHS = [64, 128, 256, 512]


def windows(x, side, stride):
    padded = np.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2])
    return sliding_window_view(padded, (side, side), axis=(1, 2))[:, ::stride, ::stride]


def last_maps(tensors, image):
    def unit(x, name, stride):
        kernel = tensors[f"{name}.convolution.weight"]
        norm = (tensors[f"{name}.normalization.{part}"] for part in ("weight", "bias", "running_mean", "running_var"))
        scale, shift, mean, variance = (values[:, None, None] for values in norm)
        x = np.einsum("chwij,ocij->ohw", windows(x, kernel.shape[-1], stride), kernel, optimize=True)
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    x = windows(unit(x, "resnet.embedder.embedder", 2).clip(0), 3, 2).max(axis=(3, 4))
    for stage, block in np.ndindex(4, 2):
        name, stride = f"resnet.encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
        branch = unit(unit(x, f"{name}.layer.0", stride).clip(0), f"{name}.layer.1", 1)
        x = (branch + (unit(x, f"{name}.shortcut", 2) if stride == 2 else x)).clip(0)
    return x.transpose(1, 2, 0)


def write_random_resnet18(folder):
    random, units = np.random.default_rng(0), {"resnet.embedder.embedder": (64, 3, 7, 7)}
    for stage, block in np.ndindex(4, 2):
        name, width = f"resnet.encoder.stages.{stage}.layers.{block}", WIDTHS[stage]
        inputs = width // 2 if stage and not block else width
        units |= {f"{name}.layer.0": (width, inputs, 3, 3), f"{name}.layer.1": (width, width, 3, 3)}
        units |= {f"{name}.shortcut": (width, inputs, 1, 1)} if inputs != width else {}
    tensors = {}
    for name, shape in units.items():
        tensors[f"{name}.convolution.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{name}.normalization.{part}"] = random.uniform(0.5, 1.5, shape[0])
    save_file({name: values.astype(np.float32) for name, values in tensors.items()}, folder / "model.safetensors")
    config = {"model_type": "resnet", "layer_type": "basic", "embedding_size": 64, "depths": [2] * 4}
    (folder / "config.json").write_text(json.dumps({**config, "hidden_sizes": WIDTHS}))
    return tensors


def build(backbone, weights):
    return BACKBONES[backbone](ModelSettings(backbone=backbone, weights=weights), image_size=(64, 72), class_names="ab")


def check(weights, tensors):
    image = np.random.default_rng(1).uniform(0, 255, (64, 72, 3))
    wanted = last_maps(tensors, image)
    assert wanted.std() > 0.1
    np.testing.assert_allclose(build("resnet18", weights).up_to("layer4", image[None])[0], wanted, atol=2e-3)


@pytest.mark.slow
def test_a_folder_in_that_format_loads_as_the_backbone_that_it_is(tmp_path):
    check(str(tmp_path), write_random_resnet18(tmp_path))
    with pytest.raises(dgtf.InputError, match="not those of a resnet50"):
        build("resnet50", str(tmp_path))


@pytest.mark.slow
def test_the_papers_weights():
    weights = load_recipe("pacs_erm").model.weights
    try:
        path = hf_hub_download(weights.removeprefix("hf://"), "model.safetensors")
    except OSError:
        pytest.skip(f"{weights} cannot be downloaded")
    check(weights, load_file(path))
