"""What the user asked for, before anything is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gcdbench.authoring.registry import EVERY_METHOD
from gcdbench.errors import GcdbenchError


@dataclass(frozen=True)
class Request:
    """Every combination of data set, protocol, method, backbone, setting and seed is one run."""

    datasets: Sequence[str | Path]
    methods: Sequence[str] = ()  # By default, every method that applies.
    protocols: Sequence[str] = ("standard",)
    preset: str | None = None
    seeds: Sequence[int] = (0,)
    backbones: Sequence[str] = ()  # By default, each method's own.
    k: str | int = "true"
    captions: str | None = None
    settings: Mapping[str, Sequence[object]] = field(default_factory=dict)  # METHOD.KEY: values
    data: Path | None = None
    results: Path = Path("results")
    known_classes: int | str | None = None
    labelled_fraction: float | None = None
    split_seed: int = 0
    resolution: int | None = None
    views: int | None = None  # 0 draws every view afresh.
    precision: str = "auto"
    device: str = "auto"
    curve: bool = False

    def __post_init__(self) -> None:
        if self.k not in ("true", "estimate") and not isinstance(self.k, int):
            raise GcdbenchError(f"--k must be true, estimate or a number, not '{self.k}'.")
        if not self.seeds or not all(0 <= seed < 2**32 for seed in self.seeds):
            raise GcdbenchError(f"--seeds needs whole numbers from 0 to {2**32 - 1}, as in 0,1,2.")
        if not self.datasets or not self.protocols:
            raise GcdbenchError("--dataset and --protocol cannot be empty.")
        if self.views is not None and not (self.views == 0 or 2 <= self.views <= 1024):
            raise GcdbenchError("--views must be from 2 to 1024, or 0 for fresh views.")
        for key, values in self.settings.items():
            if "." not in key or not values:
                raise GcdbenchError(
                    f"--set needs METHOD.KEY=VALUE, as in gcd.lr=0.05, not '{key}'."
                )

    def grid(self, method: str, fields: Sequence[str]) -> dict[str, Sequence[object]]:
        """The values asked for a method's settings. Its own entries beat those for `all`."""
        entries = [(*key.rpartition("."), values) for key, values in self.settings.items()]
        shared = {k: v for owner, _, k, v in entries if owner == EVERY_METHOD and k in fields}
        return shared | {key: values for owner, _, key, values in entries if owner == method}
