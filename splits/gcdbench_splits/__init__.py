"""Class lists, protocol definitions and split fingerprints, as data."""

import json
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent


@cache
def class_lists() -> dict[str, Any]:
    return json.loads((_FOLDER / "classes.json").read_bytes())["datasets"]


@cache
def protocols() -> dict[str, Any]:
    return tomllib.loads((_FOLDER / "protocols.toml").read_text("utf-8"))


@cache
def fingerprints() -> dict[str, Any]:
    return tomllib.loads((_FOLDER / "fingerprints.toml").read_text("utf-8"))


def cifar100_development_part() -> list[int]:
    return json.loads((_FOLDER / "cifar100_dev.json").read_bytes())
