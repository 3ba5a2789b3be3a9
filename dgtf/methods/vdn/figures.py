"""What a trained VDN draws, as rows of images by caption. `images` are uint8, and `domains` their names."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from dgtf.methods.vdn.method import VDN

Rows = dict[str, list]


def style_swaps(vdn: VDN, images: np.ndarray, domains: np.ndarray, count: int) -> Rows:
    names = sorted(set(domains))
    contents = np.concatenate([images[domains == name][:2] for name in names])[:count]
    rows: Rows = {"content": [None, *contents]}
    for name in names:
        style = images[domains == name][-1]
        rows[f"style: {name}"] = [style, *vdn.swap_styles(contents, np.stack([style] * len(contents)))]
    return rows


def interpolations(vdn: VDN, images: np.ndarray, domains: np.ndarray) -> Rows:
    names, rows = sorted(set(domains)), {}
    for start, end in zip(names, [*names[1:], names[0]], strict=True):
        pair = np.stack([images[domains == start][0], images[domains == end][-1]])
        own, other = vdn.style_encoder(pair.astype(np.float32)).numpy()
        styles = np.linspace(own, other, 7, dtype=np.float32)
        copies = np.repeat(pair[:1].astype(np.float32), len(styles), axis=0)
        drawn = vdn.draw(copies, tf.constant(styles))
        rows[f"{start[:13]} to {end[:13]}"] = [pair[0], *drawn, pair[1]]
    return rows


def failed_swaps(vdn: VDN, images: np.ndarray, belief: Callable[[np.ndarray], np.ndarray], count: int) -> Rows:
    """`belief` gives the probability of each image's true class."""
    styles = np.random.default_rng(0).permutation(images)
    swapped = swap_in_batches(vdn, images, styles)
    worst = np.argsort(belief(swapped) - belief(images))[:count]
    return {"content": list(images[worst]), "swapped": list(swapped[worst]), "style": list(styles[worst])}


def swap_in_batches(vdn: VDN, contents: np.ndarray, styles: np.ndarray) -> np.ndarray:
    batches = [vdn.swap_styles(contents[at : at + 32], styles[at : at + 32]) for at in range(0, len(contents), 32)]
    return np.concatenate(batches).round().astype(np.uint8)
