"""Whether this installation can train, and what a bug report needs to know about it."""

import os
import platform
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata

from dgtf import __version__, files, progress
from dgtf.errors import InputError
from dgtf.quiet import start_tensorflow
from dgtf.recipe.loading import load_recipe
from dgtf.settings.cluster import worker_count
from dgtf.training.hardware import machine

_PACKAGES = ("tensorflow", "keras", "keras-hub", "numpy", "pillow", "ai-edge-litert", "huggingface-hub")
# Named one by one, because the output gets published, and other variables hold secrets.
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES", "HF_HUB_OFFLINE", "KERAS_BACKEND", "OMP_NUM_THREADS", "TF_ENABLE_ONEDNN_OPTS",
    "TF_FORCE_GPU_ALLOW_GROWTH", "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_XLA_FLAGS", "XLA_FLAGS",
)  # fmt: skip
_ROOM_BYTES = 5e9  # PACS takes 2 GB at the papers' size.
_REINSTALL = "Install dgtf again in a new environment."


@dataclass
class Examination:
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[dict[str, str]] = field(default_factory=list)
    can_train: bool = True

    def note(self, summary: str, remedy: str, *, stops_training: bool = False) -> None:
        self.problems.append({"summary": summary, "remedy": remedy})
        self.can_train &= not stops_training


def examine() -> Examination:
    found = Examination()
    for check in (_software, _cluster, _cache, _weights):
        check(found)
    if _starts(found):
        _devices(found)
        _steps(found)
    return found


def _software(found: Examination) -> None:
    found.facts |= {"dgtf": __version__, "Python": platform.python_version(), "System": platform.platform()}
    for name in _PACKAGES:
        try:
            found.facts[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found.facts[name] = "not installed under this name"
    found.facts["Environment"] = " ".join(f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ)
    found.facts["Machine"] = f"{machine.cores()} cores, {machine.memory_bytes() / 2**30:.0f} GiB"


def _cluster(found: Examination) -> None:
    try:
        if (count := worker_count()) > 1:
            found.facts["Workers"] = f"{count} in TF_CONFIG; only this one is examined"
    except InputError as error:
        found.note(str(error), "Mend it, or unset it to train on this machine alone.", stops_training=True)


def _cache(found: Examination) -> None:
    try:
        folder = files.cache_folder("decoded").parent
        with files.scratch(folder) as trial:
            trial.touch()
    except (InputError, OSError) as error:
        found.facts["Cache"] = "not writable"
        cause = getattr(error, "strerror", None) or str(error).partition(". Set")[0]
        found.note(f"The cache cannot be written. {cause}.", "Set DGTF_CACHE to another folder.", stops_training=True)
        return
    size, free = 0, shutil.disk_usage(folder).free
    for path in folder.rglob("*"):
        with suppress(OSError):  # A run may be tidying it.
            size += path.stat().st_size
    found.facts["Cache"] = f"{folder}: {size / 1e9:.1f} GB, with {free / 1e9:.0f} GB free"
    if free < _ROOM_BYTES:
        found.note("The cache's disk is nearly full.", f"Delete {folder / 'decoded'}, or set DGTF_CACHE elsewhere.")


def _weights(found: Examination) -> None:
    name, is_stored = load_recipe("pacs_erm").model.weights, False
    try:
        from dgtf.networks import hub

        is_stored = hub.is_downloaded(name)
        hub.reach(name)
    except Exception as error:  # Each HTTP library has its own, and their messages may hold a proxy's password.
        found.facts["Weights"] = f"{name} cannot be reached" + (", but is downloaded" if is_stored else "")
        found.note(
            f"Hugging Face cannot be reached ({type(error).__name__}), so no new pretrained weights can be had.",
            "Check the connection, HTTPS_PROXY and HF_HUB_OFFLINE, or give a folder as model.weights.",
        )
    else:
        found.facts["Weights"] = f"{name} can be reached"


def _starts(found: Examination) -> bool:
    try:
        start_tensorflow()
        import keras

        if (backend := keras.backend.backend()) != "tensorflow":
            found.note(f"Keras runs on {backend}.", "Set KERAS_BACKEND=tensorflow.", stops_training=True)
            return False
    except Exception as error:  # A broken installation fails in any way.
        remedy = _REINSTALL if os.environ.get("KERAS_BACKEND") == "tensorflow" else "Set KERAS_BACKEND=tensorflow."
        found.note(f"TensorFlow and Keras do not start: {_cause(error)}", remedy, stops_training=True)
        return False
    try:
        import keras_hub  # noqa: F401
    except Exception as error:
        found.note(f"KerasHub does not import, so only the ConvNet can be built: {_cause(error)}", _REINSTALL)
    return True


def _devices(found: Examination) -> None:
    import tensorflow as tf

    from dgtf.networks import hardware
    from dgtf.training.hardware import devices

    abilities = sorted({"avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd"} & hardware.cpu_flags())
    gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    found.facts |= {
        "Processor": " ".join([platform.machine(), *abilities]),
        "GPUs in the driver": "; ".join(machine.installed_gpus()) or "none",
        "GPUs in TensorFlow": "; ".join(details.get("device_name", "unnamed") for details in gpus) or "none",
        "Built for": _built_for(tf.sysconfig.get_build_info()),
        "Precision": devices.choose_precision("auto"),
        "XLA": "on" if devices.choose_xla("auto") else "off, since a CPU is faster without it",
    }
    if machine.visible_gpus() and not hardware.has_gpu():
        found.note(
            "The machine has a GPU that TensorFlow cannot use, so runs are on the CPU.",
            "Install dgtf's `gpu` extra, in an environment without PyTorch, and a driver for that CUDA version.",
        )
    if not hardware.has_gpu() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        found.note("oneDNN is off, which can halve a CPU's speed.", "Unset TF_ENABLE_ONEDNN_OPTS.")


def _built_for(build: Mapping[str, object]) -> str:
    """TensorFlow's build info no longer has CUDA's version, but its requirements do."""
    if not build.get("is_cuda_build"):
        return "ROCm" if build.get("is_rocm_build") else "no GPU"
    needed = ""
    with suppress(metadata.PackageNotFoundError):
        needed = " ".join(metadata.requires("tensorflow") or ())
    parts = []
    for name, package in {"CUDA": "cuda-runtime", "cuDNN": "cudnn"}.items():
        least = re.search(rf"nvidia-{package}[^;]*>=(\d+\.\d+)", needed)
        parts += [f"{name} {least[1]}"] if least else []
    return ", ".join(parts) or "CUDA"


def _steps(found: Examination) -> None:
    from dgtf.installation import rehearsal
    from dgtf.training.hardware import devices

    precision, has_xla = devices.choose_precision("auto"), devices.choose_xla("auto")
    remedies = {
        "plain": f"{_REINSTALL} If that does not help, report it with this output.",
        "compiled": ("Train with --set train.xla=off" if has_xla else "Try TF_ENABLE_ONEDNN_OPTS=0")
        + ", and report it with this output.",
        "mixed": "Train with --set train.precision=float32, and report it with this output.",
    }
    with progress.task("Taking steps", len(rehearsal.METHODS)) as advance:
        for name in rehearsal.METHODS:
            stage = "plain"
            try:
                plain = rehearsal.rehearse(name, compiled=False)
                stage = "compiled"
                gap = rehearsal.rehearse(name, compiled=True).check_updates(plain)
                outcome = f"compiled updates are within {gap:.0e} of uncompiled ones"
                if precision != "float32":
                    stage = "mixed"
                    gap = rehearsal.rehearse(name, compiled=True, precision=precision).check_losses(plain)
                    outcome += f", and {precision} losses within {gap:.0e}"
            except Exception as error:  # Whatever fails is the finding.
                outcome = f"{stage} steps failed"
                if "libdevice" in str(error) or "ptxas" in str(error):
                    remedies[stage] = "XLA lacks CUDA's compiler. Install dgtf's `gpu` extra, or set train.xla=off."
                found.note(f"The {stage} steps of {name} failed: {_cause(error)}", remedies[stage], stops_training=True)
            found.facts[name] = outcome
            advance(1)


def _cause(error: Exception) -> str:
    """TensorFlow puts a Python stack before the cause."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text if len(text) < 400 else '... ' + text[-400:]}"
