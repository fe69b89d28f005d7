"""Fills a template and writes it, without overwriting anything but a page."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from jevharness.errors import JevharnessError
from jevharness.storage.files import write_atomically


def render(path: Path, template: str, **values: object) -> None:
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"share": "{:.1%}".format, "count": "{:,.0f}".format, "money": _money, "moment": _moment}
    page = environment.get_template(template).render(written=datetime.now(UTC).timestamp(), **values)
    check_target(path)
    try:
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise JevharnessError(f"{path} cannot be written: {error.strerror}.") from None


def check_target(path: Path) -> None:
    # `audit --html logs.jsonl` is an easy slip.
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise JevharnessError(f"{path} exists and is not an HTML file. Name another for the page.")


def _money(dollars: float) -> str:
    return f"{'-' * (dollars < 0)}${abs(dollars):,.{2 if abs(dollars) >= 0.1 else 4}f}"


def _moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M UTC")
