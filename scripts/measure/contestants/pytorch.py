"""An ERM recipe's network, data and optimizer in PyTorch.

Stock is how Dassl and DomainBed train: float32, a DataLoader that decodes files, eager steps.
Tuned has the images in memory, channels last, a fused optimizer, and the precision that dgtf chose.
It predicts with its batch norms folded, while threads decode the files.

It imports nothing of dgtf: on a GPU, PyTorch's CUDA libraries cannot share an environment with TensorFlow's.
"""

import copy
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

Batch = tuple[torch.Tensor, torch.Tensor]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_IN_MEMORY = 2000
_PREDICTED_AT_ONCE = 64 if DEVICE == "cuda" else 8


def convnet(classes: int, width: int, size: tuple[int, int]) -> nn.Module:
    blocks = [
        [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)] for inputs in (3, *[width] * 3)
    ]
    head = nn.Linear(width * (size[0] // 16) * (size[1] // 16), classes)
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten(), head)


def normed(inputs: int, filters: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__()
        stride = filters // inputs
        self.branch = nn.Sequential(
            normed(inputs, filters, 3, stride), nn.ReLU(inplace=True), normed(filters, filters, 3)
        )
        self.skip = normed(inputs, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.branch(maps) + self.skip(maps))


def resnet18(classes: int) -> nn.Module:
    stem = normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    blocks = (Block(*pair) for pair in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.gains = heads, nn.Parameter(torch.ones(2, width))
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        by_head = self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
        tokens = tokens + self.gains[0] * self.join(attended)
        return tokens + self.gains[1] * self.mlp(tokens)


class DINOv2(nn.Module):
    """The small one, as timm writes it, with the recipe's patch dropout and frozen blocks."""

    def __init__(self, classes: int, size: tuple[int, int], dropout: float, freeze: str, width: int = 384) -> None:
        super().__init__()
        self.embed, self.dropout = nn.Conv2d(3, width, 14, 14), dropout
        self.places = nn.Parameter(torch.zeros(1 + (size[0] // 14) * (size[1] // 14), width))
        self.blocks = nn.Sequential(*(TransformerBlock(width, 6) for _ in range(12)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))
        for part in (self.embed, self.places, self.blocks[: int(freeze.removeprefix("block"))]) if freeze else ():
            part.requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patches = self.embed(images).flatten(2).transpose(1, 2) + self.places[1:]
        if self.training:
            order = torch.rand(patches.shape[:2], device=DEVICE).argsort(1)
            patches = patches.take_along_dim(order[:, : round(order.shape[1] * (1 - self.dropout)), None], 1)
        return self.head(self.blocks(torch.cat([self.places[:1].expand(len(images), 1, -1), patches], 1))[:, 0])


def decode(path: str, size: list[int]) -> torch.Tensor:
    image = Image.open(path).convert("RGB")
    return torch.from_numpy(np.array(image.resize((size[1], size[0]), Image.Resampling.BILINEAR)))


class Files(Dataset):
    def __init__(self, data: SimpleNamespace) -> None:
        self.data, self.paths, self.classes = data, data.paths, max(data.labels) + 1
        self.labels = np.array(data.labels, np.int64)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.vary(self.decode(row)).permute(2, 0, 1).contiguous() / 127.5 - 1, self.labels[row]

    def decode(self, row: int) -> torch.Tensor:
        return decode(self.paths[row], self.data.size_before_crop)

    def vary(self, image: torch.Tensor) -> torch.Tensor:
        height, width = self.data.image_size
        if image.shape[:2] != (height, width):
            top, left = np.random.randint(image.shape[0] - height + 1), np.random.randint(image.shape[1] - width + 1)
            image = image[top : top + height, left : left + width]
        return image.flip(1) if self.data.flip and np.random.rand() < 0.5 else image


class Contestant:
    def __init__(self, recipe: dict[str, Any], *, tuned: bool, precision: str) -> None:
        data, network, self.train = (SimpleNamespace(**recipe[table]) for table in ("data", "model", "train"))
        self.files, self.tuned, self.precision = Files(data), tuned, precision
        if network.backbone == "convnet":
            model = convnet(self.files.classes, network.width, data.image_size)
        elif network.backbone == "dinov2":
            model = DINOv2(self.files.classes, data.image_size, network.patch_dropout, self.train.freeze)
        else:
            model = {"resnet18": resnet18}[network.backbone](self.files.classes)
        self.model = model.to(DEVICE, memory_format=torch.channels_last if tuned else torch.contiguous_format)
        torch.backends.cudnn.benchmark = True
        settings = SimpleNamespace(**self.train.optimizer)
        optimizers: dict[str, tuple[type, dict[str, Any]]] = {
            "sgd": (torch.optim.SGD, {"momentum": settings.momentum, "fused": tuned}),
            "adam": (torch.optim.Adam, {"fused": tuned}),
            "rmsprop": (torch.optim.RMSprop, {}),
        }
        make, options = optimizers[settings.name]
        self.optimizer = make(model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, **options)
        self.decoded = [self.files.decode(row).to(DEVICE) for row in range(min(_IN_MEMORY, len(self.files))) if tuned]

    def warm_up(self) -> dict[str, str]:
        self._step(next(self._batches()))
        return {"precision": self.precision}

    def predict(self, paths: list[str]) -> None:
        model = self._folded
        halved = torch.autocast(DEVICE, torch.bfloat16, enabled=self.precision != "float32")
        with torch.inference_mode(), halved, ThreadPoolExecutor(4) as pool:
            decoded = pool.map(lambda path: decode(path, self.files.data.image_size), paths)
            while images := list(islice(decoded, _PREDICTED_AT_ONCE)):
                model(torch.stack(images).to(DEVICE).permute(0, 3, 1, 2) / 127.5 - 1).softmax(1).tolist()

    @cached_property
    def _folded(self) -> nn.Module:
        model = copy.deepcopy(self.model).eval()
        for part in list(model.modules()):
            if isinstance(part, nn.Sequential) and isinstance(part[-1], nn.BatchNorm2d):
                part[0], part[1] = nn.utils.fuse_conv_bn_eval(*part), nn.Identity()
        return model.to(memory_format=torch.channels_last)

    def turn(self, steps: int) -> dict[str, float]:
        batches = self._batches()
        self._step(batch := next(batches))
        start, stepping = time.perf_counter(), 0.0
        for batch in islice(batches, steps):
            stepping += self._step(batch)
        whole = time.perf_counter() - start
        del batches  # Stops the loader's processes.
        batch = batch[0].to(DEVICE), batch[1].to(DEVICE)
        alone = sum(self._step(batch) for _ in range(steps))
        images = steps * self.train.batch_size
        return {
            "end_to_end": images / whole,
            "step_alone": images / alone,
            "waiting": whole / stepping - 1,
            "gpu_peak_bytes": torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0,
        }

    def _batches(self) -> Iterator[Batch]:
        size = self.train.batch_size
        if not self.tuned:
            sampler = RandomSampler(self.files, replacement=True, num_samples=10**7)
            options = {"num_workers": min(4, os.cpu_count() or 1), "multiprocessing_context": "fork"}
            yield from DataLoader(self.files, size, sampler=sampler, pin_memory=DEVICE == "cuda", **options)
        while True:
            rows = np.random.randint(len(self.decoded), size=size)
            images = torch.stack([self.files.vary(self.decoded[row]) for row in rows])
            yield images.permute(0, 3, 1, 2) / 127.5 - 1, torch.from_numpy(self.files.labels[rows])

    def _step(self, batch: Batch) -> float:
        start = time.perf_counter()
        images, labels = (part.to(DEVICE, non_blocking=True) for part in batch)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.precision != "float32"):
            loss = nn.functional.cross_entropy(self.model(images), labels)
        self.optimizer.zero_grad()
        loss.backward()
        if self.train.optimizer["clip_norm"]:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.train.optimizer["clip_norm"])
        self.optimizer.step()
        loss.item()
        return time.perf_counter() - start
