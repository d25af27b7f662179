"""The words `Provisional` or `Signed by`, which every page and print has, and which a stored page can be given anew."""

import re

from markupsafe import Markup

from dbx_edge.runtime.patients import Signature

_START = "<!--review-->"
_END = "<!--/review-->"
_MARK = re.compile(f"{_START}.*?{_END}".encode(), re.DOTALL)


def review_mark(signature: Signature | None) -> Markup:
    if signature is None:
        return Markup(f'{_START}<span class="provisional">Provisional: nobody has signed this.</span>{_END}')
    count = signature.unchecked_places
    unchecked = f", with {count:,} place{'s' * (count != 1)} not checked" if count else ""
    mark = Markup(f'{_START}<span class="signed">Signed by {{}} on {{}}{{}}.</span>{_END}')
    return mark.format(signature.by, readable_time(signature.at), unchecked)


def with_review_mark(page: bytes, signature: Signature | None) -> bytes:
    """A page of an earlier release gets it under its title. Users' text cannot pass for a mark, since it is escaped."""
    mark = review_mark(signature).encode(errors="replace")
    marked, count = _MARK.subn(lambda _: mark, page)
    return marked if count else page.replace(b"</h1>", b"</h1>\n<p>" + mark + b"</p>", 1)


def readable_time(time: str) -> str:
    """From one of our ISO times, which are in UTC."""
    return f"{time[:10]} at {time[11:16]} UTC"
