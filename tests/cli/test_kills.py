import random
import subprocess
import sys
import time

import keras
import numpy as np
import pytest

import dgtf
from dgtf.training.checkpoints import saved_in
from tests.helpers import TINY_VDN, flat, tiny_recipe


@pytest.mark.slow
def test_auglearn_over_vdn_killed_at_random_moments_ends_as_an_undisturbed_run(domains, tmp_path):
    """The pairing has every kind of state: three auxiliary optimizers, slower updates, dropout and crops."""
    vdn = {"name": "vdn", **TINY_VDN}
    settings = {"method": {"name": "auglearn", "inner_steps": 3, "neumann_terms": 1, "base": vdn}}
    settings |= {"data.crop_from": 1.25, "data.flip": True, "train.steps": 24, "train.checkpoint_every": 1}
    (tmp_path / "recipe.toml").write_text(tiny_recipe(domains, settings).to_toml())
    out, chance = tmp_path / "killed", random.Random(0)
    arguments = [sys.executable, "-m", "dgtf", "train", "--recipe", tmp_path / "recipe.toml", "--out", out, "--resume"]

    for count, mid_write in ((4, True), (13, False)):
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            while process.poll() is None and not (
                any(int(path.stem[5:]) >= count for path in saved_in(out / "checkpoints"))
                and (not mid_write or any(out.glob("checkpoints/.partial-*")))
            ):
                time.sleep(0.002 if saved_in(out / "checkpoints") else 0.05)
            time.sleep(0 if mid_write else chance.uniform(0, 0.1))
            process.kill()
            said = process.stderr.read().splitlines()
        assert process.returncode == -9
        assert all(line.startswith(("Training", "The data", "Step", "Resuming")) for line in said), said

    dgtf.train(tmp_path / "recipe.toml", out=out, resume=True)
    dgtf.train(tmp_path / "recipe.toml", out=tmp_path / "calm")
    killed, calm = (keras.saving.load_model(run / "method.keras") for run in (out, tmp_path / "calm"))
    np.testing.assert_array_equal(flat(killed.weights), flat(calm.weights))
    assert {path.name for path in out.glob("*.png")} == {"augmented.png", "style_swaps.png"}
