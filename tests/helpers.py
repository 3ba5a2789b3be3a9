"""Small data, models and recipes."""

import http.server
import socket
import threading
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

import dgtf
from dgtf.cli import main
from dgtf.keras_internals import all_layers
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import Recipe

CLASSES = ("=1+1", "<script>", "bär")
DOMAINS = ("blue", "green", "grey", "red")
TINY_VDN = {"generator_width": 8, "critic_width": 2, "warmup_steps": 0}


def write_image(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((8, 8, 3), np.uint8) if pixels is None else pixels).save(path, **options)
    return path


def write_domains(root, domains=DOMAINS, per_class=12):
    """The class is where a bright bar lies, and the domain is the background's colour."""
    random = np.random.default_rng(0)
    grounds = [(0, 0, 90), (0, 90, 0), (50, 50, 50), (90, 0, 0)]
    for domain, ground in zip(domains, grounds, strict=False):
        for place, name in enumerate(CLASSES):
            for number in range(per_class):
                pixels = random.integers(0, 40, (24, 27, 3)) + ground
                pixels[8 * place : 8 * place + 8] += 120
                write_image(
                    root / domain / name / f"{number}.{'jpg' if number % 2 else 'png'}", pixels.astype(np.uint8)
                )
    return root


def write_awkward_images(root):
    """One picture in each form that decoders get wrong. Gives the pixels that each file should show."""
    colour = np.zeros((16, 32, 3), np.uint8)
    colour[:, :16], colour[:, 16:] = (204, 102, 51), (0, 51, 153)
    grey, image = colour[..., [0, 0, 0]], Image.fromarray(colour)
    alpha = np.where(colour[..., :1] > 0, 255, 0).astype(np.uint8)
    on_white, turned = np.where(alpha, colour, 255), Image.Exif()
    turned[0x0112] = 6
    sharp = {"quality": 100, "subsampling": 0}
    forms = {
        "plain.JPG": (image, sharp, colour),
        "cmyk.jpg": (image.convert("CMYK"), sharp, colour),
        "turned.jpg": (image.rotate(90, expand=True), {**sharp, "exif": turned}, colour),
        "grey.png": (Image.fromarray(grey[..., 0]), {}, grey),
        "deep.png": (Image.fromarray(grey[..., 0].astype(np.uint16) * 257), {}, grey),
        "deep.tif": (Image.fromarray(grey[..., 0].astype(np.uint16) * 257), {}, grey),
        "palette.bmp": (image.convert("P"), {}, colour),
        "palette.png": (image.convert("P"), {"transparency": image.convert("P").getpixel((31, 0))}, on_white),
        "clear.png": (Image.fromarray(np.concatenate([colour, alpha], axis=2)), {}, on_white),
        "снимок.webp": (image, {"lossless": True}, colour),
    }
    for name, (picture, options, _) in forms.items():
        picture.save(root / name, **options)
    return {root / name: expected for name, (_, _, expected) in forms.items()}


@contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def command(*arguments):
    """Runs the command line in this process, and gives its exit status."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def tiny_recipe(data, overrides=None):
    base = Recipe.parse(
        {
            "name": "tiny",
            "data": {"path": str(data), "target": "red", "image_size": 16, "validation_share": 0.25},
            "model": {"width": 8},
            "train": {"steps": 6, "batch_size": 12, "validations": 2, "optimizer": {"learning_rate": 0.01}},
        }
    )
    return load_recipe(base, overrides)


def tiny_model(size=(12, 12), batch_norm=True, dropout=0.0, activation="relu"):
    x = images = keras.Input((*size, 3))
    x = layers.Rescaling(1 / 127.5, -1)(x)
    for name in ("early", "late"):
        x = layers.Conv2D(4, 3, strides=2, padding="same", use_bias=not batch_norm)(x)
        x = layers.BatchNormalization(momentum=0.5)(x) if batch_norm else x
        x = layers.Activation(activation, name=name)(x)
    x = layers.Dropout(dropout)(x) if dropout else x
    return keras.Model(images, layers.Dense(3)(layers.Flatten()(x)))


def tiny_classifier(size=(12, 12), **options):
    return dgtf.Classifier.from_model(tiny_model(size, **options), ["early", "late"])


def switch_off_dropout(model):
    """Keras draws its noise itself, so it differs under XLA and over replicas."""
    for layer in all_layers(model):
        if isinstance(layer, layers.Dropout):
            layer.rate = 0


def random_batch(size=(12, 12), count=12, seed=0):
    """Keras's form of a balanced batch of three domains. The label is the brightest channel."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 3, count)
    images = random.uniform(0, 150, (count, *size, 3)) + 100 * np.eye(3)[labels][:, None, None]
    return {"images": images.astype(keras.config.floatx()), "domains": np.arange(count) % 3}, labels


def dataset(size=(12, 12), steps=2):
    batches = [random_batch(size, seed=seed) for seed in range(steps)]
    return tf.data.Dataset.from_tensor_slices(keras.tree.map_structure(lambda *parts: np.stack(parts), *batches))


def tensors(batch):
    return keras.tree.map_structure(tf.constant, batch)


def flat(values):
    return np.concatenate([np.asarray(value, float).ravel() for value in values] or [np.zeros(0)])
