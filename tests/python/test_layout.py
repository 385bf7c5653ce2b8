"""The rules for the folders under muster/, which docs/maintainers/contributing.md states."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_FILES = 32
INCLUDE = re.compile(r'^\s*#\s*include\s*["<](muster/[^">]+)[">]', re.MULTILINE)


def is_shared(header: Path) -> bool:
    """Whether other layers may include it: muster/LAYER/NAME, or one under muster/LAYER/support."""
    return len(header.parts) == 3 or header.parts[2] == "support"


def may_include(file: Path, header: Path) -> bool:
    # Users of a shared header get whatever it includes, and only the top-level ones are installed.
    if file.suffix == ".h" and is_shared(file):
        return len(header.parts) == 3 if len(file.parts) == 3 else is_shared(header)
    return file.parts[1] == header.parts[1] or is_shared(header)


def forbidden_includes(root: Path) -> list[str]:
    found = []
    for path in sorted((root / "muster").rglob("*")):
        if path.suffix in (".h", ".cc", ".inc"):
            file = path.relative_to(root)
            headers = INCLUDE.findall(path.read_text(encoding="utf-8"))
            found += [f"{file} includes {h}" for h in headers if not may_include(file, Path(h))]
    return found


def test_layers_include_only_what_the_others_share() -> None:
    assert forbidden_includes(ROOT) == []


def test_the_check_finds_each_way_into_another_layer(tmp_path: Path) -> None:
    text = '#include "muster/a/a.h"\n#include "muster/a/support/s.h"\n#include "muster/a/own/o.h"\n'
    for name in ("a/a.cc", "a/own/p.h", "a/public.h", "a/support/t.h", "b/b.cc"):
        file = tmp_path / "muster" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    assert forbidden_includes(tmp_path) == [
        "muster/a/public.h includes muster/a/support/s.h",
        "muster/a/public.h includes muster/a/own/o.h",
        "muster/a/support/t.h includes muster/a/own/o.h",
        "muster/b/b.cc includes muster/a/own/o.h",
    ]


def test_no_folder_has_too_many_files() -> None:
    counts = {
        str(folder.relative_to(ROOT)): sum(entry.is_file() for entry in folder.iterdir())
        for folder in (ROOT / "muster").rglob("*")
        if folder.is_dir()
    }
    assert "muster/base" in counts
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_the_manual_names_only_the_target_that_its_snippets_are_linked_with() -> None:
    layers = "|".join(folder.name for folder in (ROOT / "muster").iterdir())
    naming = re.compile(rf"[Ll]ink(?:s|ed)?\s+(?:with\s+)?`muster::(?:{layers})`")
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    assert naming.search("and link `muster::builder`.")
    assert [page.name for page in pages if naming.search(page.read_text(encoding="utf-8"))] == []
