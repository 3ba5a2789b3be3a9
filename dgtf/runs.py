"""The run folder: where each part of a run's record lies, and how to read it. See docs/runs.md.

NumPy and Keras are imported late: the command line checks a folder before it waits for them.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgtf import files, records
from dgtf.errors import InputError
from dgtf.findings import UNTRAINED, findings_in, warn_of
from dgtf.recipe.loading import read_table

if TYPE_CHECKING:
    from dgtf.data.index import Index
    from dgtf.networks.classifier import Classifier
    from dgtf.stepping.method import Method

FORMAT = 1
_PARTS = frozenset(
    {"result.json", "recipe.toml", "split.json", "history.json", "outputs.npz", "reference.npz"}
    | {"sources.npz", "thresholds.npz", "classifier.keras", "method.keras", "checkpoints", "logs", "savedmodel"}
)


@dataclass(frozen=True)
class Run:
    """A run folder. Opening one never imports code that it names."""

    path: Path

    @classmethod
    def finished(cls, path: str | Path) -> "Run":
        run = cls(Path(path))
        if not run.is_finished:
            started = run.recipe_file.exists()
            problem = "has not finished: train it on with --resume" if started else "is not a run folder"
            raise InputError(f"{path} has no result.json, so it {problem}.")
        return run

    @classmethod
    def holding(cls, model: object) -> "Run | None":
        """The finished run that a model's path is, or lies just inside."""
        if not isinstance(model, str | Path) or "://" in str(model):
            return None
        path = Path(model).expanduser().resolve()
        runs = map(cls, [path, *path.parents[:2]])
        return next((run for run in runs if run.is_finished and run.split_file.is_file()), None)

    @classmethod
    def owning(cls, path: Path) -> "Run | None":
        """The run, finished or not, that keeps a part of its record at this absolute path or around it."""
        for part in (path, *path.parents):
            run = cls(part.parent)
            if part.name.casefold() in _PARTS and run.recipe_file.is_file() and run.split_file.is_file():
                return run
        return None

    def warn_if_untrained(self) -> None:
        warn_of(findings_in(self.result, *UNTRAINED))

    @property
    def is_finished(self) -> bool:
        return self.result_file.is_file()

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def recipe_file(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def classifier_file(self) -> Path:
        return self.path / "classifier.keras"

    @property
    def method_file(self) -> Path:
        return self.path / "method.keras"

    @property
    def split_file(self) -> Path:
        return self.path / "split.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.json"

    @property
    def outputs_file(self) -> Path:
        return self.path / "outputs.npz"

    @property
    def reference_file(self) -> Path:
        return self.path / "reference.npz"

    @property
    def sources_file(self) -> Path:
        return self.path / "sources.npz"

    @property
    def thresholds_file(self) -> Path:
        return self.path / "thresholds.npz"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @cached_property
    def result(self) -> dict[str, Any]:
        return files.read_json(self.result_file, FORMAT, records.Result)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """As plain values, since its method may be one that is not imported."""
        return files.check_shape(self.recipe_file, read_table(self.recipe_file), records.StoredRecipe)

    @property
    def history(self) -> list[dict[str, float]]:
        return files.read_json(self.history_file, FORMAT, records.History)["records"]

    @property
    def split(self) -> dict[str, Any]:
        return files.read_json(self.split_file, FORMAT, records.Split)

    def load_classifier(self) -> "Classifier":
        return load_classifier(self.classifier_file)

    def load_method(self) -> "Method | None":
        """The method with its auxiliary networks, if it has any."""
        return load_keras_file(self.method_file) if self.method_file.exists() else None

    def rows(self, role: str, root: Path | None = None) -> "Index":
        """The rows of "train", "validation" or "target", under `root` if the data has moved."""
        from dgtf.data.index import Index, Row

        split = self.split
        rows = (Row(row[0], row[1], row[2], group=row[5] if len(row) > 5 else "") for row in split.get(role, []))
        return Index.from_rows(root or Path(split["root"]), rows)


def load_keras_file(path: Path) -> Any:
    import keras

    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # A damaged archive, or a class that is not registered: Keras has no one error.
        cause = str(error).partition("\n")[0][:160]
        raise InputError(f"Cannot load {path}: {cause} If it has layers of your own, add --import MODULE.") from error


def load_classifier(path: Path) -> "Classifier":
    from dgtf.networks.classifier import Classifier

    model = load_keras_file(path)
    classifier = getattr(model, "classifier", model)
    if not isinstance(classifier, Classifier):
        raise InputError(f"{path} is not a dgtf classifier. Wrap it with dgtf.Classifier.from_model, and save that.")
    return classifier
