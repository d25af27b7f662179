"""Fills the HTML templates. Everything in them is escaped, and a page can load nothing and run only its own script."""

import base64
import functools
import hashlib
import io
import threading
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from dbx_edge.runtime.patients import with_titles
from dbx_edge.runtime.results.writers.review_mark import readable_time, review_mark


class _Templates(jinja2.Environment):
    """Threads that want one template at once would each compile it."""

    _turn = threading.RLock()

    def get_template(self, *arguments: Any, **named: Any) -> jinja2.Template:
        with self._turn:
            return super().get_template(*arguments, **named)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__)
    templates = _Templates(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    templates.globals |= {"review_mark": review_mark, "readable_time": readable_time}
    templates.filters["with_titles"] = with_titles
    return templates


def fragment(name: str, **values: object) -> Markup:
    """A part of a page, to be put into one later."""
    return Markup(_templates().get_template(f"{name}.html").render(**values))


def render(
    name: str, scripts: Sequence[str] = (), images: str = "data:", fetches: bool = False, **values: object
) -> bytes:
    """`NAME.html` with the `scripts` inside it. `images` is where its pictures may come from, and one that
    `fetches` may ask its own server for more."""
    folder = resources.files(__package__) / "templates"
    script = '"use strict";\n' + "".join((folder / f"{own}.js").read_text(encoding="utf-8") for own in scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src {images}; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    policy += "; connect-src 'self'" * fetches
    page = _templates().get_template(f"{name}.html").render(script=Markup(script), policy=policy, **values)
    # A file's name need not be valid Unicode.
    return page.encode(errors="replace")


def encoded(picture: Image.Image, quality: int = 80) -> bytes:
    """PNG if it has transparency, and else JPEG."""
    buffer = io.BytesIO()
    picture.save(buffer, "PNG" if picture.mode == "RGBA" else "JPEG", quality=quality)
    return buffer.getvalue()


def data_url(picture: bytes) -> str:
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
