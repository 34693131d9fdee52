"""HTML rendering with autoescaped Jinja templates: every value that is not `Markup` is escaped.

A package renders the files in its own `templates` directory like this:

    templates = Templates("groundboard_dashboard")
    templates.render("page.html", rows=rows)                    # a whole file
    templates.load_macros("tables.html").render_history(rows)   # one macro of a file
    load_shared_macros().render_badge("new", "good")            # a shared macro

Each returns `Markup`. None renders as an empty string, and an undefined name raises an error. Every template
can call the macros of `templates/shared.html` without an import. Their `tone` is good, bad, caution or plain.

CSS classes start with `gb-`, and are styled inside an element of class `gb-page`.
"""

from collections.abc import Iterable
from functools import cache, cached_property
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Protocol

from markupsafe import Markup

from groundboard.model import estimates
from groundboard.model.buckets import Bucket
from groundboard.model.formatting import format_count, format_list
from groundboard.model.variant_ref import VariantRef
from groundboard.views.colors import BUCKET_COLORS, VERDICT_SYMBOLS, VERDICT_TONES
from groundboard.views.document import Block, Heading, Panel, Paragraph, TableBlock

if TYPE_CHECKING:
    from jinja2 import Environment


class UrlBuilder(Protocol):
    """A function that returns the URL of a dashboard page, or None if there is no dashboard."""

    def __call__(self, page: str, **params: str | None) -> str | None: ...


def build_no_url(page: str, **params: str | None) -> None:
    return None


@cache
def _get_base_environment() -> Environment:
    """Create the environment on first use, so that terminal output does not wait for Jinja to load."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("groundboard.views"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: "" if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "format_number": "{:,}".format,
        "format_count": format_count,
        "format_list": format_list,
        "format_percent": estimates.format_percent,
        "format_score": estimates.format_score,
    }
    environment.globals.update(
        Bucket=Bucket,
        VariantRef=VariantRef,
        MISSING_VALUE_TEXT=estimates.MISSING_VALUE_TEXT,
        estimates=estimates,
        BUCKET_COLORS=BUCKET_COLORS,
        VERDICT_SYMBOLS=VERDICT_SYMBOLS,
        VERDICT_TONES=VERDICT_TONES,
    )
    macros = vars(environment.get_template("shared.html").module)
    environment.globals.update({name: macro for name, macro in macros.items() if not name.startswith("_")})
    return environment


def load_shared_macros() -> Any:
    return _get_base_environment().get_template("shared.html").module


class Templates:
    """The files in a package's `templates` directory."""

    def __init__(self, package: str) -> None:
        self._package = package

    @cached_property
    def _environment(self) -> Environment:
        from jinja2 import PackageLoader

        return _get_base_environment().overlay(loader=PackageLoader(self._package))

    def render_macro(self, file: str, name: str, /, *values: object) -> Markup:
        return Markup(getattr(self.load_macros(file), name)(*values))

    def render(self, file: str, /, **values: object) -> Markup:
        return Markup(self._environment.get_template(file).render(values))

    def load_macros(self, file: str) -> Any:
        return self._environment.get_template(file).module


templates = Templates("groundboard.views")


def render_html(blocks: Iterable[Block]) -> Markup:
    macros = templates.load_macros("blocks.html")
    renderers = {
        Heading: macros.render_heading,
        Paragraph: macros.render_paragraph,
        TableBlock: macros.render_table_block,
    }
    return Markup().join(
        block.render_html() if isinstance(block, Panel) else renderers[type(block)](block) for block in blocks
    )


def render_fragment(blocks: Iterable[Block]) -> str:
    """Render `blocks` with the stylesheet, for a notebook's output cell."""
    return str(
        templates.render_macro("report.html", "render_fragment", render_html(blocks), read_stylesheet())
    )


@cache
def read_stylesheet() -> Markup:
    return Markup(files("groundboard.views").joinpath("style.css").read_text(encoding="utf-8"))
