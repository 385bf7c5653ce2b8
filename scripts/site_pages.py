"""A MkDocs hook that lets the manual's links work both in a checkout and on the site.

MkDocs knows only the files under docs/. This makes the README the home page, gives a page under source/ to each other
file or folder that the manual links to, and points the links at those pages.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
# Code comes first, so that what only looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|\]\((?!\w+:)(?P<path>[^)#]+)(?P<anchor>#[^)]*)?\)", re.DOTALL)
LANGUAGES = {".cc": "cpp", ".h": "cpp", ".py": "python"}


def uri_of(path: Path) -> str:
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(ROOT / "docs"):
        return path.relative_to(ROOT / "docs").as_posix()
    return f"source/{path.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def markdown_of(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if entry.is_file())
        body = "\n".join(f"- [{name}]({path.name}/{name})" for name in names)
    else:
        body = f"```{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text(encoding='utf-8')}```"
    return f"---\nsearch: {{exclude: true}}\n---\n# {path.relative_to(ROOT)}\n\n{body}\n"


def relinked(page: Path, linked: list[Path]) -> str:
    """The page's text for the site. Adds each file or folder that it links to to `linked`."""

    def replace(match: re.Match[str]) -> str:
        if not match["path"]:
            # GitHub needs a bar to be escaped in a table, even inside code. MkDocs would print the backslash.
            return match[0] if match[0].startswith("```") else match[0].replace("\\|", "|")
        target = (page.parent / match["path"]).resolve()
        linked.append(target)
        relative = posixpath.relpath(uri_of(target), posixpath.dirname(uri_of(page)) or ".")
        return f"]({relative}{match['anchor'] or ''})"

    return CODE_OR_LINK.sub(replace, markdown_of(page))


def on_files(files: Files, config: Any) -> Files:
    waiting = [ROOT / "README.md", *(ROOT / "docs" / file.src_uri for file in files.documentation_pages())]
    seen = set()
    while waiting:
        path = waiting.pop()
        uri = uri_of(path)
        # MkDocs copies pictures as they are, and reports a link to a file that is missing.
        if path in seen or not uri.endswith(".md") or not path.exists():
            continue
        seen.add(path)
        content = relinked(path, waiting)
        if page := files.get_file_from_path(uri):
            page.content_string = content
        else:
            files.append(File.generated(config, uri, content=content))
    return files
