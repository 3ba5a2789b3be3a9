"""If one of these fails after an upgrade, a private name has moved: mend dgtf/keras_internals.py."""

import ast
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import dgtf
from dgtf import keras_internals
from tests.helpers import random_batch, tiny_model

ROOT = Path(dgtf.__file__).parent


def private_attributes(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    found = (node for node in nodes if isinstance(node, ast.Attribute))
    return [node for node in found if node.attr == "__internal__" or (node.attr[0] == "_" and node.attr[1] != "_")]


@pytest.fixture(scope="module")
def owners():
    """Something of each kind whose private names dgtf uses."""
    model = tiny_model()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.optimizer.build(model.trainable_weights)
    sequential = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    workers = tf.distribute.MultiWorkerMirroredStrategy.__init__.__globals__["CollectiveAllReduceExtended"]
    return [model, model.optimizer, model.output, sequential, workers, tf]


@pytest.mark.parametrize(
    "name",
    sorted(
        {node.attr for node in private_attributes(ROOT / "keras_internals.py")}
        | {*keras_internals.COMPILED_STATE, "_nodes_by_depth"}
    ),
)
def test_each_private_name_is_still_there(owners, name):
    assert any(hasattr(owner, name) for owner in owners), f"'{name}' has moved: mend dgtf/keras_internals.py."


def test_the_losses_that_layers_add_are_found_in_a_stateless_scope():
    with keras.StatelessScope(collect_losses=True):
        keras.layers.ActivityRegularization(l1=1.0)(tf.constant(random_batch()[1][None], tf.float32))
        assert keras_internals.added_losses() == [random_batch()[1].sum()]


def test_no_other_module_uses_a_private_name_that_is_not_dgtfs_own():
    paths = set(ROOT.rglob("*.py")) - {ROOT / "keras_internals.py"}
    own = {"_fields", "_replace", "_make", "_manual_dir"}  # A named tuple's, which are public, and one of TFDS.
    for path in paths:
        text = path.read_text("utf-8")
        assert "keras.src" not in text, path
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef):
                own.add(node.name)
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                own.add(getattr(node, "attr", None) or getattr(node, "id", None))
    assert [(path.name, node.attr) for path in paths for node in private_attributes(path) if node.attr not in own] == []
