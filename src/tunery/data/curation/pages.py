"""The text of a web page, without its scripts, menus and banners."""

import re
from dataclasses import dataclass, field
from typing import Any

_PAGE = re.compile(
    r"[\s\ufeff]*+(<\?xml[^>]*+>\s*+)?(<!--.*?-->\s*+)*+<((?P<whole>!doctype\s+html|html|head|body)"
    r"|div|p|article|main|section|header|nav|table|ul|ol|h[1-6]|meta|title"
    r"|link|script|style|blockquote|center)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_VERBATIM = re.compile(r"<(pre|code|script|style)\b.*?(</\1>|\Z)", re.IGNORECASE | re.DOTALL)
_MARKDOWN = re.compile(r"^(#{1,6} \S|```)", re.MULTILINE)
_MARKUP = re.compile(
    r"</[a-z][a-z0-9]*>|<(br|p|hr)\s*/?>|&(#x?[0-9a-f]{2,6}|amp|lt|gt|quot|nbsp);", re.IGNORECASE
)
_UNSEEN = (
    *("head", "script", "style", "noscript", "template", "svg", "canvas", "iframe", "object", "video"),
    *("audio", "button", "select", "textarea", "dialog", "nav", "aside", "footer"),
)
_FURNITURE = (
    "body > header, [hidden], [aria-hidden=true], [role=navigation], [role=banner], [role=contentinfo], "
    "[role=complementary], [role=dialog], [style*='display:none'], [style*='display: none'], "
    ".cookie-banner, .cookie-notice, #cookie-banner, .sidebar, #sidebar, .navbar, .menu, .breadcrumb, "
    ".breadcrumbs, .footer, #footer, .ad, .ads, .advert, .advertisement"
)
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "pre", "blockquote", "ul", "ol", "dl", "table"}
_LINES = {
    *("div", "li", "tr", "dt", "dd", "br", "hr", "section", "article", "main", "header", "figure", "form"),
    *("figcaption", "caption", "address", "details", "summary", "center", "fieldset"),
}
_MOSTLY_LINKS = 0.8
_DEEPEST = 2_000
_TAG = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9]*+)[^<>]*+>")
_NEVER_NESTED = {
    *("br", "hr", "img", "input", "meta", "link", "p", "li", "dt", "dd", "tr", "td", "th", "option", "a"),
    *("script", "style", "pre"),
}


def is_page(text: str) -> bool:
    """A README often opens with a tag too, and parsing it would run its lines together."""
    opening = _PAGE.match(text)
    return opening is not None and (bool(opening["whole"]) or not _MARKDOWN.search(_VERBATIM.sub(" ", text)))


def has_markup(text: str) -> bool:
    return bool(_MARKUP.search(text))


def text_of(html: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    tree = LexborHTMLParser(_flattened(html.lstrip("\ufeff")))
    tree.strip_tags(list(_UNSEEN))
    if (body := tree.body) is None:
        return ""
    # A class such as "sidebar" on what holds the article describes the page's layout.
    for node in reversed(body.css(_FURNITURE)):
        if node.tag != "body" and node.css_first("main, article") is None:
            node.decompose(recursive=False)
    found = body.css("main, [role=main]") or body.css("article")
    is_content = len(found) == 1 and 4 * len(found[0].text(strip=True)) > len(body.text(strip=True))
    return _rendered(found[0] if is_content else body)


def _flattened(html: str) -> str:
    """Without the tags below a depth that no real page has. Parsing takes time with its square."""
    depth = 0

    def shallow(tag: re.Match[str]) -> str:
        nonlocal depth
        if tag[2].lower() in _NEVER_NESTED:
            return tag[0]
        depth = max(depth - 1, 0) if tag[1] else depth + 1
        return tag[0] if depth + len(tag[1]) <= _DEEPEST else " "

    return _TAG.sub(shallow, html) if html.count("<") > 2 * _DEEPEST else html


@dataclass
class _Page:
    finished: list[str] = field(default_factory=list)
    line: list[str] = field(default_factory=list)
    linked: int = 0
    gap: int = 0

    def end_line(self, gap: int, verbatim: bool = False) -> None:
        raw = "".join(self.line)
        text = raw.strip("\n").rstrip() if verbatim else " ".join(raw.split())
        if text and (verbatim or self.linked <= _MOSTLY_LINKS * len(text)):
            self.finished += ["\n" * self.gap if self.finished else "", text]
            self.gap = 0
        self.line, self.linked, self.gap = [], 0, max(self.gap, gap)


def _rendered(root: Any) -> str:
    """A loop, since pages nest deeper than Python recurses. A number on the stack ends a line."""
    page = _Page()
    waiting: list[tuple[Any, bool]] = [(root, False)]
    while waiting:
        node, in_link = waiting.pop()
        if isinstance(node, int):
            page.end_line(node)
        elif (tag := node.tag) == "-text":
            page.line.append(text := node.text_content or "")
            page.linked += len(text.strip()) if in_link else 0
        elif tag == "pre":
            page.end_line(2)
            page.line.append(node.text())
            page.end_line(2, verbatim=True)
        else:
            if gap := 2 if tag in _PARAGRAPHS else 1 if tag in _LINES else 0:
                page.end_line(gap)
                waiting.append((gap, False))
            elif tag in ("td", "th"):
                page.line.append(" ")
            in_link = in_link or (tag == "a" and "href" in node.attributes)
            # A heading is often a link to itself.
            in_link = in_link and not (node.parent and node.parent.tag in ("h1", "h2", "h3"))
            waiting += [(child, in_link) for child in reversed(list(node.iter(include_text=True)))]
    page.end_line(0)
    return "".join(page.finished)
