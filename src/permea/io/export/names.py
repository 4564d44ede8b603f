"""Users' names as identifiers of another language."""

import re
import unicodedata
from collections.abc import Collection, Iterable


def ascii_name(name: str) -> str:
    """Letters, digits and underscores, starting with a letter. A Greek letter is spelled out."""

    def spelled(letter: str) -> str:
        words = unicodedata.name(letter, "").lower().split()
        return words[-1] if words[:1] == ["greek"] else "" if unicodedata.combining(letter) else letter

    text = re.sub(r"[^A-Za-z0-9_]", "_", "".join(map(spelled, unicodedata.normalize("NFKD", name))))
    return text if text[:1].isalpha() else f"x{text}"


def distinct(
    names: Iterable[str], taken: Collection[str], *, cased: bool, length: int = 60
) -> dict[str, str]:
    """An identifier for each name: itself where that is legal and free, else with underscores after it."""
    key = str if cased else str.lower
    used, chosen = set(map(key, taken)), {}
    for name in names:
        identifier = ascii_name(name)[:length]
        while key(identifier) in used:
            identifier += "_"
        chosen[name] = identifier
        used.add(key(identifier))
    return chosen
