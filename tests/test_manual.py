"""The manual's links lead somewhere, and its examples of fleet files load."""

import re

import pytest

from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from tests.support.requirements import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, *sorted((REPOSITORY / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield each relative link of a page, as a path and an anchor."""
    for target in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(README)} == set()


@pytest.mark.parametrize("name", ["guide", "pools", "fleet-file", "profiles", "hardware"])
def test_the_examples_of_fleet_files_load(name):
    page = (REPOSITORY / "docs" / f"{name}.md").read_text()
    examples = re.findall(r"```yaml\n(.*?) *```", page, re.DOTALL)
    # An example that names other files cannot load without them.
    whole = [example for example in examples if "_file:" not in example]
    assert whole
    for example in whole:
        receive_fleet_file(example.encode(), name, {})
