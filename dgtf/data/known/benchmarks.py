"""The five benchmarks: what they hold, and where they come from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from dgtf import files
from dgtf.errors import InputError

_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str
    name: str
    sha256: str


@dataclass(frozen=True)
class Benchmark:
    title: str
    domains: tuple[str, ...]
    images: tuple[int, ...]  # In each domain, over all splits.
    classes: int
    folders: tuple[str, ...]  # What other tools call its folder.
    where: str
    download: HubFile | None = None
    damaged: tuple[str, ...] = ()  # Files that a usual copy has, and cannot read.


_DASSL = "https://github.com/KaiyangZhou/Dassl.pytorch/blob/master/DATASETS.md"
BENCHMARKS = {
    "pacs": Benchmark(
        "PACS (Li et al., 2017)",
        ("art_painting", "cartoon", "photo", "sketch"),
        (2048, 2344, 1670, 3929),
        7,
        ("pacs", "kfold"),
        f"With its official split, it is linked from {_DASSL}",
        HubFile(
            "flwrlabs/pacs",
            "394113073258ead631f617d2e13bb377c0715c4b",
            "data/train-00000-of-00001.parquet",
            "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
        ),
        damaged=("sketch/dog/n02103406_4068-1.png",),
    ),
    "digits_dg": Benchmark(
        "Digits-DG (Zhou et al., 2020)",
        ("mnist", "mnist_m", "svhn", "syn"),
        (6000, 6000, 6000, 6000),
        10,
        ("digits_dg",),
        f"It is linked from {_DASSL}",
    ),
    "office_home": Benchmark(
        "Office-Home (Venkateswara et al., 2017)",
        ("art", "clipart", "product", "real_world"),
        (2427, 4365, 4439, 4357),
        65,
        ("office_home_dg", "office_home", "OfficeHomeDataset_10072016"),
        f"It is for non-commercial use only, and is linked from {_DASSL}",
    ),
    "mini_domainnet": Benchmark(
        "mini-DomainNet (Zhou et al., 2021)",
        ("clipart", "painting", "real", "sketch"),
        (18703, 31202, 65609, 24492),
        126,
        ("mini_domainnet", "domainnet", "domain_net"),
        f"DomainNet and the lists in splits_mini are linked from {_DASSL}",
    ),
    "camelyon17": Benchmark(
        "Camelyon17 (Bandi et al., 2018; WILDS, Koh et al., 2021)",
        tuple(f"hospital_{number}" for number in range(5)),
        (59436, 34904, 85054, 129838, 146722),
        2,
        ("camelyon17", "camelyon17_v1.0"),
        "The `wilds` package downloads it: see https://wilds.stanford.edu",
    ),
}


def download(benchmark: Benchmark) -> Path:
    """The benchmark's file, fetched into the cache the first time."""
    import huggingface_hub as hub

    remedy = f"Pass a copy with --data PATH. {benchmark.where}"
    if not (source := benchmark.download):
        raise InputError(f"dgtf cannot download {benchmark.title} for you. {remedy}")

    def fill(folder: Path) -> None:
        url = hub.hf_hub_url(source.repository, source.name, repo_type="dataset", revision=source.revision)
        try:
            # The download itself retries for a long time. Offline, this fails at once.
            hub.get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS)
            hub.hf_hub_download(
                source.repository, source.name, repo_type="dataset", revision=source.revision, local_dir=folder
            )
        except Exception as error:  # The client raises its transport's errors too.
            raise InputError(f"Cannot download {benchmark.title} ({type(error).__name__}). {remedy}") from error
        with (folder / source.name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != source.sha256:
                raise InputError(f"The download of {benchmark.title} has the wrong checksum. Try again. {remedy}")

    return files.cached_folder("downloads", source, fill) / source.name
