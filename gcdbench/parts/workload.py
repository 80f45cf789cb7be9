"""How clustering divides its work on each kind of device."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Workload:
    table_cells: int  # The most distances that the starts running side by side may hold.
    ward_tile: tuple[int, int]  # Queries by clusters.
    on_host: bool  # Whether reading a value back is free, so that work can be picked row by row.

    def side_by_side(self, cells_each: int) -> int:
        return max(self.table_cells // max(cells_each, 1), 1)


CPU = Workload(2**23, (512, 4096), on_host=True)  # Sized for the processor's cache.
GPU = Workload(2**28, (4096, 65536), on_host=False)  # A gigabyte hides a launch and a wait.


def workload(features: Tensor) -> Workload:
    return CPU if features.is_cpu else GPU
