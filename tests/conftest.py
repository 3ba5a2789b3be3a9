import os
from pathlib import Path

import dgtf

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The models are tiny, and the tests run in parallel.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Compiling is nearly all of their time.
if "DGTF_TEST_GPU" not in os.environ:  # All but test_on_gpu.py rely on a CPU's kernels, which repeat bit for bit.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import keras
import pytest
import tensorflow as tf

from tests.helpers import tiny_recipe, write_domains

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DGTF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture
def float64():
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def strategy():
    """One for all tests: the collectives of two in one process take each other's keys."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def real_data():
    if "DGTF_TEST_DATA" not in os.environ:
        pytest.skip("DGTF_TEST_DATA does not name a folder with pacs and digits4")
    return Path(os.environ["DGTF_TEST_DATA"])


@pytest.fixture(scope="session")
def domains(tmp_path_factory):
    """Read it only: tests that change data write their own."""
    return write_domains(tmp_path_factory.mktemp("data") / "shapes")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, domains):
    out = tmp_path_factory.mktemp("runs") / "erm"
    dgtf.train(tiny_recipe(domains, {"train.steps": 80, "data.image_size": [16, 20], "data.resize": "pad"}), out=out)
    return out
