import json
from pathlib import Path

import pytest

from dgtf.recipe.loading import load_recipe


@pytest.fixture
def pretend_to_train(monkeypatch):
    """Replaces the child process of a sweep or a trial with a function from its recipe to its accuracy."""

    released = json.loads((Path(__file__).parents[1] / "released/format1/result.json").read_bytes())

    def install(accuracy, findings=lambda recipe: []):
        launched = []

        def launch(recipe_file, out, flags, imports):
            given = dict(flag.removeprefix("--").split("=") for flag in flags)
            recipe = load_recipe(recipe_file, {"data.target": given["target"], "train.seed": int(given.get("seed", 0))})
            launched.append(recipe)
            if (value := accuracy(recipe)) is None:
                return 1
            result = {**released, "recipe": recipe.name, "target": recipe.data.target, "val_balanced_accuracy": 0.9}
            result |= {"target_accuracy": value, "target_balanced_accuracy": 0.9, "val_accuracy": value}
            result["target_seen_in_tuning"] = recipe.data.target in recipe.tune.seen_domains
            result["findings"] = [
                {"kind": kind, "summary": f"It was {kind}.", "details": []} for kind in findings(recipe)
            ]
            out.mkdir(parents=True, exist_ok=True)
            (out / "result.json").write_text(json.dumps(result))
            return 0

        for module in ("sweep", "tuning"):
            monkeypatch.setattr(f"dgtf.experiments.{module}.launch", launch)
        return launched

    return install
