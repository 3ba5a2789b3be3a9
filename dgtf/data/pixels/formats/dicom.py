"""DICOM, as a viewer shows it: rescaled, windowed, and with MONOCHROME1 inverted."""

import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import pixels

from dgtf.data.pixels.formats import dicom_codecs
from dgtf.data.pixels.formats.picture import Picture, check_size, high_byte

dicom_codecs.register()


def holds_image(path: Path) -> bool:
    """Reports, plans and a disc's directory are DICOM too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return "Rows" in pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["Rows"])
    except Exception:  # pydicom raises many kinds.
        return False


def read_dicom(file: BinaryIO) -> Picture:
    dataset = pydicom.dcmread(file)
    if "PixelData" not in dataset or "Rows" not in dataset:
        raise ValueError("it is a DICOM file without an image")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it has {frames} frames; save one frame a file")
    check_size(dataset.Rows * dataset.Columns)
    stored, space = pixels.pixel_array(dataset), dataset.PhotometricInterpretation  # YBR comes as RGB.
    if space == "PALETTE COLOR":
        return Picture(high_byte(pixels.apply_color_lut(stored, dataset))[..., :3])
    if stored.ndim == 3:
        return Picture(stored)
    return Picture(_grey(stored, _with_groups(dataset))[..., None], is_negative=space == "MONOCHROME1")


def _with_groups(dataset: pydicom.Dataset) -> pydicom.Dataset:
    """Enhanced CT, MR and X-ray keep the rescale and the window in functional groups."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in dataset.get(groups, [])[:1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in group.get(name, [])[:1]:
                    dataset.update(item)
    return dataset


def _grey(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """8 bits where the file says how to show it, and otherwise values for the run's scale."""
    values = pixels.apply_modality_lut(stored, dataset)
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return _levels(pixels.apply_voi(np.rint(values).astype(np.int32), dataset), 0, 2**bits - 1)
    if dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        # pydicom windows into a range of its own, whose ends these two give.
        black, white = pixels.apply_windowing(np.array([-1e18, 1e18]), dataset)
        return _levels(pixels.apply_windowing(values, dataset), black, white)
    # A slope below 1, as in PET, would leave few whole numbers. The stored values show the same picture.
    is_fine = 0 < float(dataset.get("RescaleSlope") or 1) < 1
    return stored if is_fine or np.array_equal(values, stored) else np.rint(values).astype(np.int32)


def _levels(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.rint((values - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
