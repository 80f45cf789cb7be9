"""How much memory the stores may fill. It changes the speed of a run, and never its result."""

from dataclasses import dataclass, replace
from typing import Literal

SMALLEST_STORE = 10**8


@dataclass(frozen=True)
class Room:
    pixel_bytes: int = 0
    pixel_place: Literal["device", "host", "disk"] = "device"
    bank_bytes: int = 0  # Tokens on the device.
    host_bank_bytes: int = 0  # Further tokens in a GPU's host.
    recomputes: bool = False  # Whether the backward pass runs frozen blocks again, to keep less.

    @property
    def device_bytes(self) -> int:
        return self.bank_bytes + self.pixel_bytes * (self.pixel_place == "device")

    def smaller(self) -> "Room":
        """Half of what it takes on the device, then nothing, and then fewer activations too."""
        if not self.device_bytes:
            return replace(self, recomputes=True)
        share = 0.5 * (self.device_bytes > 2 * SMALLEST_STORE)
        pixels = self.pixel_bytes * (share if self.pixel_place == "device" else 1)
        return replace(self, pixel_bytes=int(pixels), bank_bytes=int(self.bank_bytes * share))
