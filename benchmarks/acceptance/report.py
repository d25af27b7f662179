"""An acceptance test for its readers: lines for the console, JSON, and a page to print and sign."""

import json
from datetime import datetime
from pathlib import Path

import jinja2

from dbx_edge.benchmarks.acceptance.records import Acceptance, Check
from dbx_edge.runtime.system import new_file, write_text


def check_line(check: Check) -> str:
    return f"{'passed' if check.passed else 'FAILED'}  {check.name:<9}  {check.detail}"


def verdict(acceptance: Acceptance) -> str:
    failed = [check.name for check in acceptance.checks if not check.passed]
    return f"Not accepted. Failed: {', '.join(failed)}" if failed else "Accepted"


def page_beside(json_file: Path) -> Path:
    return json_file.with_suffix(".html")


def write_report(acceptance: Acceptance, json_file: Path) -> None:
    # A folder's name need not be valid Unicode, which pydantic's own JSON refuses.
    write_text(json_file, json.dumps(acceptance.model_dump(), indent=2) + "\n")
    loader = jinja2.PackageLoader(__package__)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    date = f"{datetime.fromisoformat(acceptance.date):%Y-%m-%d %H:%M} UTC"
    page = templates.get_template("acceptance.html").render(report=acceptance, verdict=verdict(acceptance), date=date)
    with new_file(page_beside(json_file)) as scratch:
        scratch.write_bytes(page.encode(errors="replace"))
