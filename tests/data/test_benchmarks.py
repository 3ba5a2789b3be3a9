import dataclasses
import hashlib
import http.server
import io

import huggingface_hub.constants
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import dgtf
from dgtf.data.known.benchmarks import BENCHMARKS
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import encode
from tests.helpers import serving, write_image


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A loopback stand-in for the hub, with a two-row PACS."""
    image, buffer = encode(np.zeros((4, 4, 3), np.uint8)), io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.table({"image": [image] * 2, "domain": ["a", "b"], "label": ["x", "y"]}), buffer
    )
    pacs = BENCHMARKS["pacs"]
    pinned = dataclasses.replace(pacs.download, sha256=hashlib.sha256(buffer.getvalue()).hexdigest())

    class Hub(http.server.BaseHTTPRequestHandler):
        content, downloads = buffer.getvalue(), 0

        def do_HEAD(self):
            self.send_response(
                200 if self.path == f"/datasets/flwrlabs/pacs/resolve/{pinned.revision}/{pinned.name}" else 404
            )
            for key, value in {
                "X-Repo-Commit": pinned.revision,
                "ETag": "tag",
                "Content-Length": len(self.content),
            }.items():
                self.send_header(key, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            Hub.downloads += self.path.endswith(".parquet")
            self.wfile.write(self.content)

    monkeypatch.setenv("DGTF_CACHE", str(tmp_path))
    monkeypatch.setitem(BENCHMARKS, "pacs", dataclasses.replace(pacs, download=pinned))
    with serving(Hub) as server:
        Hub.server, address = server, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield Hub


def test_pacs_is_downloaded_once_at_its_pinned_revision(hub):
    assert open_data("", "pacs").domain_names == open_data("", "pacs").domain_names == ["a", "b"]
    assert hub.downloads == 1


def test_a_download_with_the_wrong_checksum_is_not_kept(hub):
    good, hub.content = hub.content, hub.content[::-1]
    with pytest.raises(dgtf.InputError, match="wrong checksum"):
        open_data("", "pacs")
    hub.content = good
    assert len(open_data("", "pacs")) == 2


def test_offline_and_for_other_benchmarks_the_message_names_the_flag(hub):
    hub.server.shutdown()
    hub.server.server_close()
    for name in BENCHMARKS:
        with pytest.raises(dgtf.InputError, match="--data PATH.*https://"):
            open_data("", name)


def test_tfds_serves_a_benchmark_and_dgtf_reads_it_back(tmp_path, monkeypatch):
    assert dgtf.register_tfds() == [f"dgtf_{name}" for name in BENCHMARKS]
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))  # It read the variable on import.

    names, domains = list("gfedcba"), BENCHMARKS["pacs"].domains
    for domain in domains:
        for number, name in enumerate(names):
            write_image(
                tmp_path / "downloads/manual/pacs" / domain / name / "1.bmp", np.full((5, 6, 3), number, np.uint8)
            )
    offline = {"download_config": tfds.download.DownloadConfig(try_download_gcs=False)}
    sketches, info = tfds.load(
        "dgtf_pacs", split="sketch", with_info=True, try_gcs=False, download_and_prepare_kwargs=offline
    )
    found = {info.features["label"].int2str(row["label"]): row["image"][0, 0, 0] for row in tfds.as_numpy(sketches)}
    assert found == {name: number for number, name in enumerate(names)}

    index = open_data("tfds:dgtf_pacs")
    assert sorted(zip(index.domains, index.labels, strict=True)) == [
        (d, name) for d in domains for name in sorted(names)
    ]
    assert open_data("tfds:dgtf_pacs,dgtf_pacs:1.0.0").domain_names == ["dgtf_pacs", "dgtf_pacs:1.0.0"]
    with pytest.raises(dgtf.InputError, match="no feature 'site'"):
        open_data("tfds:dgtf_pacs#site")
