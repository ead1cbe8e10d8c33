"""Reading the README and the pages of docs/."""

import json
import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or []]


def links(page):
    """Where its links and pictures point."""
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    html = "".join(token.content for token in _tokens(page) if token.type == "html_block")
    return [*filter(None, targets), *re.findall(r'src="(.*?)"', html)]


def anchors(page):
    """Those that GitHub gives its headings."""
    tokens = _tokens(page)
    headings = (tokens[at + 1].content for at, it in enumerate(tokens) if it.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def block_lines(page):
    """The lines of its code blocks, joined where they continue, and without comments."""
    blocks = (it.content for it in _tokens(page) if it.type in ("fence", "code_block"))
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return list(filter(None, (re.sub(r"(^|\s+)#.*", "", line).strip() for line in lines)))


def shown_names():
    """The words that the pages and the examples show as code, but not in a flag or a path."""
    code = [text for page in PAGES for text in [*code_spans(page), *block_lines(page)]]
    for path in (ROOT / "examples").iterdir():
        if path.suffix == ".ipynb":
            for cell in json.loads(path.read_text())["cells"]:
                text = "".join(cell["source"])
                code += [text] if cell["cell_type"] == "code" else re.findall("`(.+?)`", text)
        elif path.suffix in (".py", ".toml"):
            code.append(path.read_text())
    without_prose = re.sub(r'(?s:""".*?""")|(?<!\S)#.*', "", "\n".join(code))
    return set(re.findall(r"(?<![\w/-])[A-Za-z_]\w*(?![\w/-])", without_prose))
