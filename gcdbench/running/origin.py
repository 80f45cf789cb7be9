"""Where a run's data and code were. It stays local, since a result names no path."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from gcdbench.data.catalogue import NAMES
from gcdbench.data.corpora import NAMED
from gcdbench.running.job import Job
from gcdbench.running.request import Request
from gcdbench.storage.files import atomic_write

FILE_NAME = ".origin"  # Not .json, which a search for results would find.


class Origin(BaseModel):
    data: str | None = None  # A user's own data set, or their copy of a named one.
    method: str | None = None
    backbone: str | None = None
    captions: str | None = None
    caption_limit: int | None = None
    retriever: str | None = None

    @classmethod
    def of(cls, job: Job, request: Request) -> "Origin":
        source, captions = job.problem.source, request.captions
        data = request.data if source in NAMES else source
        return cls(
            data=_absolute(data) if data else None,
            method=job.code.file,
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

    def save(self, folder: Path) -> None:
        with atomic_write(folder / FILE_NAME) as file:  # json's escapes keep names not in UTF-8.
            file.write(json.dumps(dict(self)).encode())


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())
