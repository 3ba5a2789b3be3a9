"""TensorFlow Datasets as a source: `tfds:NAME`, `tfds:NAME#DOMAIN_FEATURE`, or `tfds:A,B,C`, a set a domain."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dgtf import files
from dgtf.data.index import SPLITS, Index
from dgtf.data.known.tfds_library import tfds
from dgtf.data.readers.embedded import Record, unpack_records
from dgtf.errors import InputError, suggest


def read_tfds(address: str, domain: str = "") -> Index:
    """With `domain`, a lone set needs no feature for it."""
    names, _, feature = address.removeprefix("tfds:").partition("#")
    builders = {name.strip(): _prepared(name.strip()) for name in names.split(",")}
    feature = feature or ("domain" if len(builders) == 1 and not domain else "")
    identity = (
        address,
        feature,
        [files.stamp(Path(builder.data_dir) / "dataset_info.json") for builder in builders.values()],
    )
    return unpack_records(
        identity, lambda: (record for name, builder in builders.items() for record in _records(name, builder, feature))
    )


def _prepared(name: str) -> Any:
    try:
        builder = tfds.builder(name, try_gcs=False)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except InputError:
        raise
    except Exception as error:  # TFDS passes on whatever a set's own download code raises.
        cause = str(error).strip().splitlines()[0][:200] if str(error).strip() else type(error).__name__
        raise InputError(
            f"TFDS cannot provide '{name}': {cause} Check the name, or prepare it with `tfds build`."
        ) from error
    return builder


def _records(name: str, builder: Any, domain_feature: str) -> Iterator[Record]:
    features = builder.info.features
    image, label = builder.info.supervised_keys or ("image", "label")
    for needed in filter(None, (image, label, domain_feature)):
        if needed not in features:
            raise InputError(
                f"The TFDS set '{name}' has no feature '{needed}'. {suggest(needed, features.keys())} "
                "Name the domain's feature as tfds:NAME#FEATURE, or give a set for each domain: tfds:A,B,C."
            )

    def text(example: dict[str, Any], key: str) -> str:
        if isinstance(features[key], tfds.features.ClassLabel):
            return features[key].int2str(int(example[key]))
        return example[key].decode() if isinstance(example[key], bytes) else str(example[key])

    for split in sorted(builder.info.splits):
        for example in tfds.as_numpy(builder.as_dataset(split, decoders={image: tfds.decode.SkipDecoding()})):
            if isinstance(features[label], tfds.features.ClassLabel) and example[label] < 0:
                continue  # TFDS's mark for a withheld label.
            domain = text(example, domain_feature) if domain_feature else name
            side = text(example, "split") if "split" in features else split
            yield example[image], text(example, label), domain, SPLITS.get(side, ""), ""
