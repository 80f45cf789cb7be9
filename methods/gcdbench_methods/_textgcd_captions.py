"""TextGCD's captions: from a lexicon's lines to tags and attributes, and from those to a text.

A line of the lexicon is one of these:

- `a photo of a NAME`: a tag.
- `NAME which ...`: an attribute.
- `NAME, OTHER NAMES: DESCRIPTION`, as in WordNet: it gives one of each.
- Anything else serves as both.
"""

import random
import string
from collections.abc import Sequence

TAG_PROMPT, WHICH = "a photo of a ", " which "
TAG_HEDGES, ATTRIBUTE_HEDGES = (
    ("most likely", "probably", "perhaps"),
    ("Likely", "Perhaps", "Could be"),
)


def as_tag(line: str) -> str:
    if line.startswith(TAG_PROMPT):
        return line
    name, _ = _name_and_description(line)
    return "" if WHICH in name else TAG_PROMPT + name


def as_attribute(line: str) -> str:
    if line.startswith(TAG_PROMPT):
        return ""
    name, description = _name_and_description(line)
    return f"{name}{WHICH}is {description}" if description else line


def compose(lead: str, tags: Sequence[str], attributes: Sequence[str]) -> str:
    """Both lists have the nearest first."""
    names = (
        f"{h} {tag.removeprefix(TAG_PROMPT)}" for h, tag in zip(TAG_HEDGES, tags, strict=False)
    )
    traits = (f"{h} {trait}" for h, trait in zip(ATTRIBUTE_HEDGES, attributes, strict=False))
    return f"{lead}, {', '.join(names)}. {'. '.join(traits)}."


def mistyped(caption: str, view: int, rate: float) -> str:
    """A view of a caption. Like an image's, it depends only on the content and the number."""
    rng, words = random.Random(f"{view} {caption}"), caption.split()
    for number, word in enumerate(words):
        if len(word) >= 3 and rng.random() < rate:
            at, letter = rng.randrange(1, len(word) - 1), rng.choice(string.ascii_lowercase)
            replaced_deleted_or_inserted = rng.choice([letter, "", letter + word[at]])
            words[number] = word[:at] + replaced_deleted_or_inserted + word[at + 1 :]
    return " ".join(words)


def _name_and_description(line: str) -> tuple[str, str]:
    names, _, description = line.partition(": ")
    is_entry = description and WHICH not in names
    return (names.partition(", ")[0], description) if is_entry else (line, "")
