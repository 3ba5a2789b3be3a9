"""Weights on Hugging Face, named as `hf://OWNER/NAME`, or `hf://OWNER/NAME@REVISION` for a branch, tag or commit."""

from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils import tqdm

_SCHEME = "hf://"
_TENSORS = "model.safetensors"
_FILES = ["*.json", "model*.safetensors", "model*.weights.h5"]  # Never a pickle.


def preset_of(weights: str) -> str:
    """What KerasHub can open. It knows no revisions, so it gets the folder of a download."""
    if not weights.startswith(_SCHEME):
        return weights
    repository, revision = _parts(weights)
    return huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=_FILES, tqdm_class=_IfSlow)


def with_commit(weights: str) -> str:
    """The name that will always mean what `weights` was last downloaded as. Any other name stays as it is."""
    if weights.startswith(_SCHEME):
        repository, revision = _parts(weights)
        if isinstance(
            file := huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision), str
        ):
            return f"{_SCHEME}{repository}@{Path(file).parent.name}"
    return weights


def is_downloaded(weights: str) -> bool:
    repository, revision = _parts(weights)
    return isinstance(huggingface_hub.try_to_load_from_cache(repository, _TENSORS, revision=revision), str)


def reach(weights: str) -> None:
    """Raises the HTTP library's own error if they could not be downloaded now."""
    repository, revision = _parts(weights)
    huggingface_hub.get_hf_file_metadata(
        huggingface_hub.hf_hub_url(repository, _TENSORS, revision=revision), timeout=10
    )


def _parts(weights: str) -> tuple[str, str | None]:
    repository, _, revision = weights.removeprefix(_SCHEME).partition("@")
    return repository, revision or None


class _IfSlow(tqdm):
    """No bar for files that are there already."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{**options, "delay": 2})
