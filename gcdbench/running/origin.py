"""Where a run's data and code were. It stays local, since a result names no path."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from gcdbench.data.catalogue import NAMES
from gcdbench.data.corpora import NAMED
from gcdbench.data.lists import is_list
from gcdbench.running.request import Request
from gcdbench.storage.files import atomic_write

if TYPE_CHECKING:  # It loads torch, which exporting predictions does without.
    from gcdbench.running.job import Job

FILE_NAME = ".origin"  # Not .json, which a search for results would find.


class Origin(BaseModel):
    data: str | None = None  # A user's own data set, or their copy of a named one.
    images: str | None = None  # The folder of a list's files, if it is not the list's own.
    method: str | None = None
    start: str | None = None  # The method's file, of the run whose features it clustered.
    backbone: str | None = None
    captions: str | None = None
    caption_limit: int | None = None
    retriever: str | None = None
    is_told: bool = False  # Whether the user has just said where `data` is.

    @classmethod
    def of(cls, job: "Job", request: Request) -> "Origin":
        source, captions = job.problem.source, request.captions
        data = request.data if source in NAMES else source
        return cls(
            data=_absolute(data) if data else None,
            images=_absolute(request.data) if request.data and source not in NAMES else None,
            method=job.code.file,
            start=job.regrouped.code.file if job.regrouped else None,
            backbone=job.backbone.typed,
            captions=_absolute(captions) if captions and captions not in NAMED else job.corpus.name,
            caption_limit=job.corpus.limit,
            retriever=job.retriever.typed,
        )

    @classmethod
    def load(cls, folder: Path) -> "Origin":
        with suppress(OSError, ValueError):
            return cls(**json.loads((folder / FILE_NAME).read_bytes()))
        return cls()

    def moved(self, places: Mapping[str, str]) -> "Origin":
        """With the places that a user gives. A folder given for a list is that of its files."""
        changes: dict[str, object] = {**places, "is_told": "data" in places}
        if "data" in places:
            changes["images"] = None
            if self.data and is_list(Path(self.data)) and Path(places["data"]).is_dir():
                changes |= {"data": self.data, "images": places["data"]}
        return self.model_copy(update=changes)

    def save(self, folder: Path) -> None:
        with atomic_write(folder / FILE_NAME) as file:  # json's escapes keep names not in UTF-8.
            file.write(json.dumps({k: v for k, v in self if k != "is_told"}).encode())


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())
