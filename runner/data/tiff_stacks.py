"""Which pages of a TIFF file are channels of one picture, and which pictures are slices of one volume."""

from typing import Any

import numpy as np

from runner.errors import ConfigError

Stacks = list[list[list[Any]]]  # Pages by volume, slice and channel.


def arrange_pages(file: Any, layout: str | None) -> Stacks:
    """Thumbnails and masks are left out. Without ImageJ's, OME's or tifffile's axes, each page is a slice."""
    pages = [page.aspage() for page in file.pages]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not pages:
        raise ConfigError("it holds no image")
    if (file.imagej_metadata or {}).get("images", 0) > len(pages):
        raise ConfigError("it is an ImageJ stack without a page for each image; save it as an image sequence")
    has_axes = file.is_imagej or file.is_ome or (file.is_shaped and '"axes"' in pages[0].description)
    slices = [[[page] for page in pages]]
    if len(pages) == 1 or not has_axes or layout == "nhw":
        return slices
    by_offset = {page.offset: page for page in pages}
    stacks = [stack for series in file.series for stack in _arrange_series(file, series, by_offset)]
    if sum(len(channels) for stack in stacks for channels in stack) != len(pages):
        raise ConfigError("its pages do not match its description of their channels and slices; save it again")
    # tifffile calls the pages channels unless it is told otherwise, so a layout without channels overrules that.
    return slices if layout in ("dhw", "ndhw") and len(stacks) == len(stacks[0]) == 1 else stacks


def _arrange_series(file: Any, series: Any, by_offset: dict[int, Any]) -> Stacks:
    sizes = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if size > 1]
    sizes = sizes[: len(sizes) - sum(size > 1 for size in series.keyframe.shape)]  # The axes that run across pages.
    if file.is_imagej:
        pages = list(by_offset.values())
    else:  # An OME series may go on in other files.
        pages = [by_offset.get(page.offset) if page and page.parent is file else None for page in series]
    axes = [axis for axis, _ in sizes]
    depth = "Z" if "Z" in axes else next((axis for axis in reversed(axes) if axis != "C"), None)
    order = sorted(range(len(axes)), key=lambda i: (axes[i] == "C", axes[i] == depth))
    numbers = np.arange(len(pages)).reshape([size for _, size in sizes]).transpose(order)
    volumes = numbers.reshape(-1, dict(sizes).get(depth, 1), dict(sizes).get("C", 1))
    stacks = ([[pages[i] for i in channels if pages[i]] for channels in volume] for volume in volumes)
    return [slices for stack in stacks if (slices := list(filter(None, stack)))]
