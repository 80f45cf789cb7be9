"""Names from the file system, as text that any table or page can hold."""

import re

_UNDECODED = re.compile("[\ud800-\udfff]")


def as_text(name: str) -> str:
    """Spell each byte that is not UTF-8 as in an address (%E9), so that two names stay two."""
    return _UNDECODED.sub(lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)
