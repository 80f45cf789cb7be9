"""What every HTML page shares: the template engine, and pictures kept inside the page."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

_templates = Environment(
    loader=PackageLoader("gcdbench.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fill(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def picture_address(image: Image.Image) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
