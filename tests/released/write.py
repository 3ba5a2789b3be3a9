"""Has a release write the files that tests/test_released.py opens. As it stands it wrote those of 0.2.0.

Fit it to a release's methods, and run it once:

PYTHONPATH=<a checkout of the release> python tests/released/write.py
"""

import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import keras
import numpy as np
import tomli_w
from PIL import Image

import dgtf
from dgtf.cli import main
from dgtf.methods.vdn import paper
from dgtf.runs import Run
from dgtf.training import checkpoints

VDN = {"name": "vdn", "style_size": 4, "style_width": 2, "generator_width": 8, "critic_width": 1, "critic_every": 2}
LIGHT = {**VDN, "preset": "light"}
AUGLEARN = {"name": "auglearn", "inner_steps": 2}
RUNS = {
    **{name: {"name": name} for name in ("erm", "dann", "dsu", "fact", "groupdro", "mixup", "rsc", "irm", "mldg")},
    "ddaig": {"name": "ddaig", "width": 4},
    "auglearn": {**AUGLEARN, "residual": True, "recolour": True, "augmented_share": 1.0},
    "auglearn_f": {**AUGLEARN, "space": "frequency", "whiten": True, "restrained": False, "hold_out": False},
    "auglearn_over_vdn": {**AUGLEARN, "base": LIGHT},
    "vdn_light": LIGHT,
    "vdn_paper": {**VDN, "networks": "paper", "reconstruction": "perceptual", "gan_loss": "hinge", "r1_weight": 1.0},
    "vdn_compact": {**VDN, "networks": "compact", "regularizer": "reparameterized", "content": "negated"},
    "vdn_guided": {**VDN, "networks": "guided", "regularizer": "none", "gan_loss": "hinge"},
}
TINY = {
    "data": {"path": "images", "target": "red", "image_size": 16, "validation_share": 0.25, "flip": True},
    "model": {"width": 4},
    "train": {
        "steps": 4,
        "batch_size": 12,
        "validations": 1,
        "checkpoint_every": 2,
        "optimizer": {"name": "sgd", "learning_rate": 0.02},  # Adam would magnify other processors' rounding.
    },
    "tune": {"algorithm": "random", "objective": "validation"},
}


def write_images():
    """At the model's size and lossless, so that their checksums are the same on every machine."""
    random = np.random.default_rng(0)
    for domain, ground in {"blue": (0, 0, 90), "green": (0, 90, 0), "grey": (50, 50, 50), "red": (90, 0, 0)}.items():
        for place, name in enumerate(("top", "middle", "bottom")):
            Path("images", domain, name).mkdir(parents=True)
            for number in range(4):
                pixels = 20 * random.integers(0, 3, (16, 16, 1)) + ground
                pixels[5 * place : 5 * place + 5] += 120
                Image.fromarray(pixels.astype(np.uint8)).save(f"images/{domain}/{name}/{number}.png")


def sparse_critic(*arguments, build=paper.content_critic):
    """Its width is fixed at 512. Units that start dead stay so, and their zeros take no room in the archive."""
    critic = build(*arguments)
    first, first_bias, second, *rest = critic.get_weights()
    first[:, 16:] = second[16:] = second[:, 16:] = 0
    critic.set_weights([first, first_bias, second, *rest])
    return critic


def write_run(name, images):
    """The finished run, the same as it stood half way, and what its networks answered."""
    run, save = Run(Path("finished", name)), checkpoints.save

    def save_and_copy(folder, step, *rest):
        save(folder, step, *rest)
        if step == 2:
            shutil.copytree(run.path, Path("stopped", name))

    Path(f"{name}.toml").write_text(tomli_w.dumps({**TINY, "method": RUNS[name]}))
    with patch.object(checkpoints, "save", save_and_copy), patch.object(paper, "content_critic", sparse_critic):
        dgtf.train(f"{name}.toml", out=run.path)
    outputs, method = {"images": images, "logits": run.load_classifier()(images)}, run.load_method()
    if hasattr(method, "augmenter"):
        with method.sandbox("answers"):
            outputs["augmented"] = method.augmenter(images)
    if hasattr(vdn := getattr(method, "base", method), "swap_styles"):
        outputs["swapped"] = vdn.swap_styles(images, images[::-1])
    np.savez(f"{name}.npz", **outputs)


def write_all():
    write_images()
    images = np.stack([np.asarray(Image.open(f"images/{name}/top/0.png"), np.float32) for name in ("blue", "red")])
    for name in RUNS:
        write_run(name, images)
    for name in ("vdn_paper", "vdn_guided", "auglearn_f", "auglearn_over_vdn"):  # Large, and like the others.
        shutil.rmtree(Path("stopped", name))
    dgtf.export("finished/erm", "export")
    dgtf.export("finished/erm", "export", format="tflite")
    dgtf.adapt("finished/erm", data="images/red", labelled=True, out="adapted")
    main(["sweep", "--recipe", "erm.toml", "--target", "red", "--seeds", "0", "--out", "sweep"])
    main(["tune", "--recipe", "erm.toml", "--trials", "1", "--out", "tuning"])


def write_models():
    """Saved from Python, with stages at strides 4, 8 and 16: the runs' ConvNet cannot split beyond 4."""
    x = inputs = keras.Input((32, 32, 3))
    for name, stride in {"fine": 4, "coarse": 2, "last": 2}.items():
        x = keras.layers.Conv2D(4, stride, stride, name=name)(x)
    model = keras.Model(inputs, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling2D()(x)))
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    for split in ("auto", "coarse"):
        settings = {**LIGHT, "split": split, "generator_width": 2}
        method = dgtf.VDN(dgtf.Classifier.from_model(model, ["fine", "coarse", "last"]), num_domains=3, **settings)
        method.save(f"{split}.keras")
        np.savez(f"{split}.npz", images=images, swapped=method.swap_styles(images, images[::-1]))


def pack(root, archive):
    for folder in {*root.rglob("logs"), *root.rglob("savedmodel")} - {root / "finished/erm/savedmodel"}:
        shutil.rmtree(folder)
    for path in [*root.glob("finished/*/*.png"), *root.rglob(".lock"), *root.rglob(".claim")]:
        path.unlink()
    for path in [*root.rglob("*.toml"), *root.rglob("*.json")]:
        path.write_text(path.read_text().replace(str(root), "<root>"))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(root, ".")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    for suffix, write in {"": write_all, "-models": write_models}.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write()
            pack(Path.cwd(), here / f"{dgtf.__version__}{suffix}.tar.xz")
