"""The only places where text from a model becomes HTML."""

import re
from functools import cache, lru_cache
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

_TAGS = {"p", "br", "hr", "a", "em", "strong", "s", "code", "pre", "span", "blockquote", "ul", "ol", "li"}
_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "h1", "h2", "h3", "h4", "h5", "h6"}
# Highlight only short texts in these languages, because crafted input can make Pygments very slow.
_LEXERS = {"python", "json"}
_LONGEST_HIGHLIGHTED = 20_000
# A link or an image whose address was refused, such as "![Sales](chart.png)".
_DEAD_LINK = re.compile(r'!?<a rel="[^"]*">(.*?)</a>', re.DOTALL)


@lru_cache(maxsize=1024)
def markdown(text: str) -> SafeString:
    """Render Markdown without raw HTML or images. An image's URL could leak data to another host."""
    import nh3

    html = nh3.clean(
        _parser().render(text),
        tags=_TAGS,
        attributes={"*": set(), "a": {"href"}, "ol": {"start"}, "span": {"class"}},
        url_schemes={"http", "https", "mailto"},
        url_relative="deny",
        link_rel="noopener noreferrer nofollow",
    )
    html = _DEAD_LINK.sub(r"\1", html)
    # A wide table scrolls by itself, also by keyboard. These tags can only be the parser's, because text is escaped.
    framed = html.replace("<table>", '<div class="scroll" tabindex="0"><table>').replace("</table>", "</table></div>")
    return mark_safe(framed)


@lru_cache(maxsize=1024)
def highlighted(code: str, language: str = "python") -> SafeString:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    if language not in _LEXERS or len(code) > _LONGEST_HIGHLIGHTED:
        return escape(code)
    return mark_safe(highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True)).rstrip("\n"))


@cache
def _parser() -> Any:
    from markdown_it import MarkdownIt

    options = {"html": False, "breaks": True, "highlight": lambda code, language, _: highlighted(code, language)}
    return MarkdownIt("commonmark", options).enable(["table", "strikethrough"]).disable("image")
