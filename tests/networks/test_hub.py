import huggingface_hub
import pytest

import dgtf
from dgtf import files
from dgtf.networks import hub
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.presets import explained
from dgtf.recipe.loading import load_recipe
from dgtf.settings.models import ModelSettings
from dgtf.training.planning.request import keep_precision

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def downloaded(tmp_path, monkeypatch):
    """Hugging Face's cache, with two commits of one model, and no connection."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name, commit in {"v1": OLD, "main": NEW}.items():
        for path, text in {
            f"refs/{name}": commit,
            f"snapshots/{commit}/config.json": '{"model_type": "resnet"}',
        }.items():
            files.write_text(tmp_path / "models--me--net" / path, text)


@pytest.mark.parametrize(("suffix", "commit"), [("", NEW), ("@v1", OLD), (f"@{OLD}", OLD)])
def test_a_revision_chooses_the_files_and_is_recorded_as_its_commit(downloaded, suffix, commit):
    assert hub.preset_of(f"hf://me/net{suffix}").endswith(commit)
    assert hub.with_commit(f"hf://me/net{suffix}") == f"hf://me/net@{commit}"
    assert hub.preset_of("my@folder") == hub.with_commit("my@folder") == "my@folder"


def test_a_run_goes_on_with_the_commit_that_it_began_with_unless_another_is_named():
    def kept(weights):
        began, asked = (load_recipe("pacs_erm", {"model.weights": each}) for each in (f"hf://me/net@{OLD}", weights))
        return keep_precision(began, asked).model.weights

    assert kept("hf://me/net") == kept("hf://me/net@v1") == f"hf://me/net@{OLD}"
    assert [kept(each) for each in (f"hf://me/net@{NEW}", "hf://me/net2")] == [f"hf://me/net@{NEW}", "hf://me/net2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weights", "cause"), [("hf://me/net", "no converter.*set model.backbone"), ("hf://me/other", "not downloaded")]
)
def test_a_failure_gives_its_own_cause(downloaded, weights, cause):
    with pytest.raises(dgtf.InputError, match=cause) as caught:
        BACKBONES["keras_hub"](ModelSettings(weights=weights), image_size=(32, 32), class_names="ab")
    assert ("connection" in str(caught.value)) == (cause == "not downloaded")


def test_a_cause_keeps_no_password():
    with pytest.raises(dgtf.InputError, match="http://proxy refused"), explained(ModelSettings()):
        raise ConnectionError("http://me:secret@proxy refused")
