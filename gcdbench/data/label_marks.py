"""Labels that are no class: the marks for "no label", and second spellings of a number."""

import re
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from unicodedata import normalize

from gcdbench.errors import GcdbenchError

# As R, pandas, NumPy, Python, databases and spreadsheets write them.
MARK = (
    r"|NA|N/A|n/a|<NA>|NA_(character|integer|real)_|[+-]?(NaN|nan|NAN)|(np|numpy)\.nan|pd\.NA|NaT"
    r"|None|NULL|null|\\N|--|#N/A( N/A)?|#NA|#NV|#[A-Z/0]+[!?]|-?1\.#(IND|QNAN)"
    r"|tensor\(-1(00)?\.?\)"
)
_IGNORED_NUMBERS = (-1, -100)  # scikit-learn's "unlabelled", and torch's `ignore_index`.
MAYBE_MARK = r"n\.a\.?|[-.?\u2013\u2014]|-9{2,4}(\.0*)?|unlabell?ed"
# 007 is a name.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)([.,]\d*)?(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
# 1.10 may be a code, 1.000 a thousand and 2E1 a name. These can be nothing but a whole number.
_PLAINLY_WHOLE = re.compile(r"[+-]?\d+([.,](?!000$)0*|(\.\d*)?e\+\d+|\.\d+e\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def is_missing_mark(text: str) -> bool:
    return re.fullmatch(MARK, text) is not None


def natural_order(text: str) -> tuple[str, str]:
    """A sort key that puts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(40), text), text


class OneSpelling:
    """Tidies each label of a file, and refuses a second spelling of one."""

    def __init__(self, source: Path | str) -> None:
        self._source, self._first = source, dict[str, str]()

    def __call__(self, raw: str) -> str:
        label = " ".join(normalize("NFC", raw).split())
        # What two spellings share: no case, letter width, full stop, curl or unseen mark.
        plain = "".join(filter(str.isprintable, normalize("NFKC", label).translate(_STRAIGHT)))
        plain = plain.casefold().rstrip(".")
        if (first := self._first.setdefault(plain, label)) != label:
            raise GcdbenchError(
                f"{self._source} has both '{first}' and '{label}'. Spell one class one way."
            )
        return label


def settle_labels(places: Mapping[str, str]) -> dict[str, str | None]:
    """The class that each label stands for, or None if it means that there is no label.

    `places` says where each label first occurs, for the message on one that is ambiguous.
    """
    classes: dict[str, str | None] = {}
    spellings: dict[Decimal, list[str]] = defaultdict(list)
    for label, place in places.items():
        text = _bare(label)
        classes[label] = None if is_missing_mark(text) else label
        if classes[label] and re.fullmatch(f"{MARK}|{MAYBE_MARK}", text, re.IGNORECASE):
            raise _class_or_mark(label, place)
        if _NUMBER.fullmatch(text):
            spellings[Decimal(text.replace(",", "."))].append(label)
        if _THOUSANDS.fullmatch(text) and (plain := re.sub("[.,]", "", text)) in places:
            raise _one_class_or_two(label, plain, place)
    others = spellings.keys() - _IGNORED_NUMBERS
    for number, labels in spellings.items():
        if number in _IGNORED_NUMBERS:
            # Beside -2, or as the only partner of +1, it may as well be a class.
            if any(other < 0 for other in others) or (
                number == -1 and others == {Decimal(1)} and len(set(classes.values()) - {None}) == 2
            ):
                raise _class_or_mark(labels[0], places[labels[0]])
            classes |= dict.fromkeys(labels)
        elif len(labels) > 1:
            shortest, *longer = sorted(labels, key=lambda label: (len(label), label))
            whole = all(_PLAINLY_WHOLE.fullmatch(_bare(label)) for label in labels)
            if not whole or number != int(number):
                raise _one_class_or_two(longer[-1], shortest, places[longer[-1]])
            classes |= dict.fromkeys(labels, shortest)
    return classes


def _bare(label: str) -> str:
    return normalize("NFKC", label).replace("\N{MINUS SIGN}", "-").strip()


def _class_or_mark(label: str, place: str) -> GcdbenchError:
    return GcdbenchError(
        f"{place}: the label '{label}' may be a class, or may mean that there is no label. "
        "Rename the class, or remove those rows."
    )


def _one_class_or_two(label: str, other: str, place: str) -> GcdbenchError:
    return GcdbenchError(
        f"{place}: '{label}' and '{other}' may be one number or two classes. Spell one class one "
        "way, or rename one of the two."
    )
