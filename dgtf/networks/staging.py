"""Cuts a functional model into a chain of smaller ones that share its layers."""

from collections.abc import Mapping

import keras

from dgtf.errors import InputError, suggest
from dgtf.keras_internals import layer_calls


def cut_into_stages(model: keras.Model, cuts: Mapping[str, str]) -> list[keras.Model]:
    """One model for each entry of `cuts` (stage name: its last layer), and a last one named "head"."""
    calls = layer_calls(model)
    if not calls or len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InputError(
            "dgtf needs a functional or sequential model that starts with one keras.Input and has one output."
        )
    names = [call.operation.name for call in calls]
    for layer in cuts.values():
        if layer not in names:
            raise InputError(
                f"The model has no layer '{layer}' to cut at. {suggest(layer, names)} To cut inside a nested "
                "model, build yours on that model's `input` and `output`."
            )
        if names.count(layer) > 1 or layer == names[-1]:
            raise InputError(f"Cannot cut at '{layer}': it is the output, or is called twice. Choose another.")

    stages, start, previous = [], model.inputs[0], None
    ordered = sorted(cuts.items(), key=lambda cut: names.index(cut[1]))
    for stage, layer in [*ordered, ("head", names[-1])]:
        end = model.outputs[0] if layer == names[-1] else calls[names.index(layer)].outputs[0]
        try:
            stages.append(keras.Model(start, end, name=stage))
        except ValueError:
            raise InputError(
                f"Cannot cut at '{previous}': a skip connection crosses it. Cut after the branches have joined."
            ) from None
        start, previous = end, layer
    return stages
