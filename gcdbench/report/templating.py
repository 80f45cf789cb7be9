"""What every HTML page shares: the template engine, and the forms of what is kept inside a page."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

_loader = PackageLoader("gcdbench.report")
_templates = Environment(
    loader=_loader,
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
# Unlike `include`, this does not read the braces of a script or a style sheet as Jinja's.
_templates.globals["source"] = lambda name: _loader.get_source(_templates, name)[0]


def fill(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def picture_address(image: Image.Image) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def packed(numbers: Sequence[float | None] | NDArray[np.float32]) -> str:
    """As float32 in base64, which is far quicker to write than decimals. None becomes NaN."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(numbers, "<f4").tobytes()).decode()
