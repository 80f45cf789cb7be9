"""The options of a run. The flags of `run` and the keywords of `gcdbench.run` come from these."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from gcdbench.authoring.registry import EVERY_METHOD
from gcdbench.errors import GcdbenchError, unknown


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def several(value: Any) -> list[Any]:
    """One value, several, or several joined by commas. A path may have commas of its own."""
    if isinstance(value, str) and not os.path.exists(value):
        return comma_list(value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _option(default: Any, help: str, metavar: str | None = None, **limits: Any) -> Any:
    return Field(default, description=help, json_schema_extra={"metavar": metavar}, **limits)


Names = Annotated[list[str], BeforeValidator(lambda value: list(map(str, several(value))))]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Request(BaseModel):
    """Every combination of data set, protocol, method, backbone, setting and seed is one run."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    dataset: Annotated[list[str | Path], BeforeValidator(several)] = _option(
        ["digits"],
        "A name (see `list datasets`), class folders, a .csv or .parquet list, or an .npz.",
        "NAME|PATH",
        min_length=1,
    )
    methods: Names = _option(
        [], "Names (see `list methods`) or .py files. Default: all that apply.", "A,B"
    )
    protocol: Names = _option(
        ["standard"],
        "standard, fewshot, ncd, longtail, longtail10 or validation.",
        "NAME",
        min_length=1,
    )
    preset: str | None = _option(
        None, "paper, fast or quick. Default: quick for digits and for images on a CPU.", "NAME"
    )
    seeds: Annotated[list[Seed], BeforeValidator(several)] = _option(
        [0], "Training seeds.", "0,1,2", min_length=1
    )
    backbone: Names = _option([], "See `list backbones`. Default: each method's own.", "NAME|FILE")
    k: Literal["true", "estimate"] | int = _option(
        "true", "The number of classes that methods are told.", "true|estimate|N"
    )
    captions: Annotated[str | None, BeforeValidator(lambda v: v and str(v))] = _option(
        None,
        "coco, cc3m, cc12m, wordnet, or a file. Default: the method's own, or wordnet in quick, "
        "else coco.",
        "NAME|FILE",
    )
    retriever: Annotated[str | None, BeforeValidator(lambda v: v and str(v))] = _option(
        None, "The CLIP that retrieves captions. Default: the backbone, or else clip.", "NAME|FILE"
    )
    settings: dict[str, list[Any]] = _option(
        {}, "Change a setting; METHOD may be `all`. Several values make a grid.", "METHOD.KEY=A,B"
    )
    assign: Names = _option(
        [], "Also cluster each trained run's features with these frozen methods.", "A,B"
    )
    data: Path | None = _option(
        None, "A local copy of a named data set, or the folder of a list's files."
    )
    results: Path = _option(Path("results"), "The folder of result files.")
    known_classes: int | str | None = _option(
        None, "Override the protocol's known classes: a count, or their names.", "N|A,B"
    )
    labelled_fraction: float | None = _option(
        None, "Override the share of known-class images with labels."
    )
    split_seed: int = _option(0, "Draw another labelled set. 0 is the official one.")
    resolution: int | None = _option(None, "Override the preset's image size, in pixels.")
    views: int | None = _option(
        None, "Override how many augmented views of an image are kept. 0 draws fresh ones."
    )
    precision: str = _option("auto", "auto is bf16 on hardware that has it.", "auto|fp32|bf16")
    device: str = _option(
        "auto", "auto, cpu, cuda:N, several of those, or all for every GPU.", "NAME"
    )
    devices_per_run: int = _option(1, "Spread each run over this many of the devices.", "N", ge=1)
    memory: float | None = _option(
        None,
        "The gigabytes that a run may use on its device. Default: what is free.",
        "GB",
        gt=0,
        lt=1e6,
    )
    curve: bool = _option(False, "Score every epoch, for curves and `table --oracle`.")
    test: bool = _option(False, "Also score the held-out images, on a board of their own.")
    save: bool = _option(True, "Save each run's model beside its result.")
    log: Names = _option([], "Send the curves to these as the run goes.", "tensorboard|wandb")
    slurm: dict[str, Any] | None = _option(
        None, "Run on Slurm with this sbatch option, such as gpus_per_node=1.", "KEY=VALUE"
    )
    dry_run: bool = _option(False, "Print the plan and stop.")

    @classmethod
    def of(cls, **options: Any) -> "Request":
        """Like the constructor, with an error that a user can act on."""
        if strangers := options.keys() - cls.model_fields.keys():
            raise unknown("option", min(strangers), cls.model_fields)
        try:
            return cls(**options)
        except ValidationError as error:
            name, fault = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            reason = _RULES.get(name) or f"is not valid: {fault}"
            raise GcdbenchError(f"--{name.replace('_', '-')} {options[name]} {reason}.") from error

    @field_validator("settings", mode="before")
    @classmethod
    def _grids(cls, settings: Mapping[str, object] | None) -> dict[str, list[object]]:
        grids = {
            key: list(value) if isinstance(value, list | tuple | range) else [value]
            for key, value in (settings or {}).items()
        }
        if faulty := [key for key, values in grids.items() if "." not in key or not values]:
            raise GcdbenchError(
                f"--set needs METHOD.KEY=VALUE, as in gcd.lr=0.05, not '{faulty[0]}'."
            )
        return grids

    @field_validator("views")
    @classmethod
    def _bank_size(cls, views: int | None) -> int | None:
        if views and not 2 <= views <= 1024:
            raise GcdbenchError("--views must be from 2 to 1024, or 0 for fresh views.")
        return views

    @field_validator("results")
    @classmethod
    def _from_home(cls, path: Path) -> Path:
        return path.expanduser()

    def but(self, **changes: Any) -> "Request":
        return self.model_copy(update=changes)

    def grid(self, method: str, fields: Sequence[str]) -> dict[str, Sequence[object]]:
        """The values asked for a method's settings. Its own entries beat those for `all`."""
        entries = [(*key.rpartition("."), values) for key, values in self.settings.items()]
        shared = {k: v for owner, _, k, v in entries if owner == EVERY_METHOD and k in fields}
        return shared | {key: values for owner, _, key, values in entries if owner == method}


_RULES = {
    "k": "must be true, estimate or a number",
    "seeds": f"must be whole numbers from 0 to {2**32 - 1}, as in 0,1,2",
}
