"""Resized images kept end to end in one tensor, so that each is decoded once."""

import os
import tempfile

import numpy as np
import torch
from numpy.typing import NDArray

from gcdbench.backbones.room import Room
from gcdbench.runtime.compute import Compute
from gcdbench.storage.cache import cache_root


class PixelStore:
    """Images enter as they are first decoded, for as long as there is room."""

    def __init__(self, count: int, room: Room, compute: Compute) -> None:
        size = (room.pixel_bytes // 3, 3)
        if room.pixel_place == "disk":
            cache_root().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=cache_root()) as file:  # Nameless: no kill leaves it.
                if hasattr(os, "posix_fallocate"):  # A full disk would else end in a bus error.
                    os.posix_fallocate(file.fileno(), 0, room.pixel_bytes)
                self.pixels = torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size))
        else:
            device = compute.device if room.pixel_place == "device" else "cpu"
            self.pixels = torch.empty(size, dtype=torch.uint8, device=device)
        # Whether a step can crop from it where it is.
        self.is_at_hand = room.pixel_place == "device" or not compute.on_gpu
        self.offsets = np.full(count, -1)
        self.sizes = np.zeros((count, 2), np.int64)  # Heights and widths.
        self._compute, self._used = compute, 0

    def add(self, image: int, pixels: NDArray[np.uint8]) -> None:
        end = self._used + pixels.size // 3
        if self.offsets[image] < 0 and end <= len(self.pixels):
            flat = torch.from_numpy(pixels.reshape(-1, 3))
            self.pixels[self._used : end] = self._compute.upload(flat) if self.is_at_hand else flat
            self.sizes[image] = pixels.shape[:2]
            self.offsets[image], self._used = self._used, end  # Last, for other threads' sake.

    def read(self, image: int) -> NDArray[np.uint8]:
        """[height, width, 3], from a store on the host."""
        start, (height, width) = self.offsets[image], self.sizes[image]
        return self.pixels[start : start + height * width].numpy().reshape(height, width, 3)
