"""The five benchmarks as TFDS data sets, with one split for each domain."""

import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from dgtf.data.index import Index
from dgtf.data.known.benchmarks import BENCHMARKS
from dgtf.data.known.tfds_library import tfds
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import UnreadableImage, servable_bytes
from dgtf.errors import InputError

log = logging.getLogger(__name__)


class _Benchmark(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the benchmark in manual_dir, in a folder named as the set is less `dgtf_`."
    benchmark: ClassVar[str]

    def _info(self) -> Any:
        benchmark = BENCHMARKS[self.benchmark]
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(num_classes=benchmark.classes),
            "domain": tfds.features.ClassLabel(names=benchmark.domains),
            "split": tfds.features.Text(),
        }
        return self.dataset_info_from_configs(
            description=f"{benchmark.title}. {benchmark.where}",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        # The public `manual_dir` fails when the folder is absent, and PACS does not need it.
        local = Path(dl_manager._manual_dir or self.data_dir) / self.benchmark
        index = open_data(str(local) if local.exists() else "", self.benchmark)
        classes, expected = sorted(set(index.labels)), BENCHMARKS[self.benchmark].classes
        if len(classes) != expected:
            raise InputError(f"{index.root} has {len(classes)} classes, and {self.benchmark} has {expected}.")
        self.info.features["label"].names = classes
        return {domain: self._generate_examples(index[index.domains == domain]) for domain in index.domain_names}

    def _generate_examples(self, rows: Index) -> Iterator[tuple[str, dict[str, Any]]]:
        for key, path, label, domain, split in zip(
            rows.paths, rows.files, rows.labels, rows.domains, rows.splits, strict=True
        ):
            try:
                yield key, {"image": io.BytesIO(servable_bytes(path)), "label": label, "domain": domain, "split": split}
            except UnreadableImage as error:
                log.warning("Left out %s: %s.", path, error)


class DgtfPacs(_Benchmark):
    benchmark = "pacs"


class DgtfDigitsDg(_Benchmark):
    benchmark = "digits_dg"


class DgtfOfficeHome(_Benchmark):
    benchmark = "office_home"


class DgtfMiniDomainnet(_Benchmark):
    benchmark = "mini_domainnet"


class DgtfCamelyon17(_Benchmark):
    benchmark = "camelyon17"


def register_tfds() -> list[str]:
    """Lets `tfds.load` serve the five benchmarks, and gives their names. Defining a builder registers it."""
    return [builder.name for builder in _Benchmark.__subclasses__()]
