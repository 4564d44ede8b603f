"""A deck's text as a list of keywords, from its start to the end of its grid, with INCLUDE followed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from permea.errors import InputError
from permea.io.eclipse import vocabulary
from permea.io.files import reading

MAX_INCLUDE_DEPTH = 20
MAX_FILES = 2_000
MAX_BYTES = 4_000_000_000
MAX_BYTES_AGAIN = 100_000_000  # of files that are included more than once
MAX_RECORD_ITEMS = 200
MAX_ITEMS = 2_000_000  # keywords and the items of their records; the values of arrays do not count

_DASHES = re.compile(r"--.*")
_BEFORE_COMMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|(?!--).)*+""")
_KEYWORD = re.compile(r"[\s\x1a]*+(?:/.*[\s\x1a]*+)*+([A-Za-z][\w+-]*|\S+)?")  # stray slashes do no harm
_ITEM = re.compile(r"""[\s,]*+(?:(/).*|(?:([0-9]{1,18})\*)?(?:'([^'\n]*)'|"([^"\n]*)"|([^\s,/]*)))""")
_FILE_NAME = re.compile(r"""\s*+(?:'([^'\n]+)'|"([^"\n]+)"|(\S*[^\s/]))\s*+/.*""")
_REST_OF_LINE = re.compile(r".*")
_TITLE = re.compile(r"\s*.*")
_SKIPPED = re.compile(r"(?s:.*?)(?:\bENDSKIP\b|\Z)", re.I)
_NEXT_KEYWORD = re.compile(r"^[ \t]*([A-Za-z][\w+-]*)", re.M)

Record = list[str | None]  # None is a defaulted item


@dataclass(frozen=True)
class Keyword:
    name: str
    file: Path
    line: int
    records: list[Record] = field(default_factory=list)
    numbers: str = ""  # the text of an array

    def error(self, cause: str, position: int = 0) -> InputError:
        line = self.line + self.numbers.count("\n", 0, position)
        return InputError(f"{self.file}, line {line}: {self.name}: {cause}")


def scan_deck(path: Path) -> list[Keyword]:
    return list(_Deck(path.parent).keywords(path, ()))


class _Text:
    """One file, without its comments, and how far it has been read."""

    def __init__(self, path: Path, tally: Callable[[int], int]) -> None:
        self.path, self._tally = path, tally
        self.text = _DASHES.sub(_uncomment, path.read_text(encoding="utf-8-sig", errors="replace"))
        self.position, self.line = 0, 1

    def take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        if match is None:
            raise InputError(f"{self.path}, line {self.line}: expected a file name and then '/'")
        self._move_to(match.end())
        self._count(1)
        return match

    def _count(self, items: int) -> None:
        if self._tally(items) > MAX_ITEMS:
            raise InputError(
                f"{self.path}, line {self.line}: the deck is past the limit of {MAX_ITEMS:,} keywords and "
                "items outside its arrays"
            )

    def _move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def read(self, name: str) -> Keyword:
        """The data of a known keyword, whose name has just been taken."""
        keyword = Keyword(name, self.path, self.line)
        if name in vocabulary.ONE_RECORD:
            keyword.records.append(self._record(keyword))
        elif name in vocabulary.MANY_RECORDS:
            while record := self._record(keyword):
                keyword.records.append(record)
        elif name in vocabulary.FLAGS:
            self.take(_REST_OF_LINE)
        else:
            return Keyword(name, self.path, self.line, numbers=self._array(keyword))
        return keyword

    def _array(self, keyword: Keyword) -> str:
        end = self.text.find("/", self.position)
        if end < 0:
            raise keyword.error("its values do not end with '/'")
        numbers = self.text[self.position : end]
        if keyword.name in vocabulary.PASSIVE_ARRAYS and (word := _NEXT_KEYWORD.search(numbers)):
            raise keyword.error(f"its values do not end with '/' before {word[1][:40]}")
        self._move_to(end)
        self.take(_REST_OF_LINE)
        return numbers

    def _record(self, keyword: Keyword) -> Record:
        record: Record = []
        while True:
            slash, count, *texts = self.take(_ITEM).groups()
            if slash:
                return record
            if count is None and self.position == len(self.text):
                raise keyword.error("its data do not end with '/'")
            if not 0 < int(count or 1) <= MAX_RECORD_ITEMS - len(record):
                raise keyword.error(
                    f"a record has a count of 0, or over {MAX_RECORD_ITEMS} items; is a '/' missing?"
                )
            text = "".join(filter(None, texts)).strip()
            # A record that is only skipped must not swallow the array after it.
            single = keyword.name in vocabulary.ONE_RECORD and not keyword.name.startswith("RPT")
            if single and texts[2] and text.upper() in vocabulary.KNOWN - vocabulary.FLAGS:
                raise keyword.error(f"its data do not end with '/' before {text}")
            record += [None if text in ("", "*") else text] * int(count or 1)
            self._count(int(count or 1) - 1)


def _uncomment(dashes: re.Match[str]) -> str:
    """What stays of the rest of a line: nothing, unless the dashes are between quotes."""
    line_start = dashes.string.rfind("\n", 0, dashes.start()) + 1
    code = _BEFORE_COMMENT.match(dashes.string, line_start, dashes.end())
    return dashes.string[dashes.start() : code.end()] if code else ""


@dataclass
class _Deck:
    """What carries over from file to file."""

    folder: Path
    aliases: dict[str, str] = field(default_factory=dict)
    in_runspec: bool = False
    finished: bool = False
    files: int = 0
    size: int = 0
    size_again: int = 0
    items: int = 0
    seen: set[Path] = field(default_factory=set)

    def keywords(self, path: Path, parents: tuple[Path, ...]) -> Iterator[Keyword]:
        text = self._open(path)
        while not self.finished and (word := text.take(_KEYWORD)[1]):
            name = vocabulary.ALIASES.get(word.upper(), word.upper())
            if name == "ENDINC":
                return
            if name == "END" or name in vocabulary.LATER_SECTIONS:
                self.finished = True
                yield Keyword(name, path, text.line)
            elif name in ("TITLE", "SKIP", "SKIP100"):
                text.take(_TITLE if name == "TITLE" else _SKIPPED)
            elif name == "INCLUDE":
                chain = (*parents, path.resolve())
                yield from self.keywords(self._included(text, chain), chain)
            elif name in vocabulary.KNOWN:
                yield self._noted(text.read(name))
            elif self.in_runspec and name not in vocabulary.REFUSED_IN_RUNSPEC:
                text.take(_REST_OF_LINE)
            elif name[0].isalpha() and name.isascii():
                raise InputError(f"{path}, line {text.line}: {vocabulary.unsupported(name[:40])}")
            else:
                raise InputError(
                    f"{path}, line {text.line}: expected an Eclipse keyword, found {word[:40]!r}"
                )

    def _noted(self, keyword: Keyword) -> Keyword:
        if keyword.name in ("RUNSPEC", "GRID", "EDIT") or keyword.numbers:
            self.in_runspec = keyword.name == "RUNSPEC"
        if keyword.name == "PATHS":
            self.aliases |= {f"${record[0]}": record[-1] or "" for record in keyword.records}
        return keyword

    def _open(self, path: Path) -> _Text:
        with reading(path) as size:
            self.files, self.size = self.files + 1, self.size + size
            self.size_again += size * (path.resolve() in self.seen)
            self.seen.add(path.resolve())
            if self.files > MAX_FILES or self.size > MAX_BYTES or self.size_again > MAX_BYTES_AGAIN:
                raise InputError(
                    f"{path}: the deck is past the limit of {MAX_FILES:,} files, {MAX_BYTES:,} bytes, or "
                    f"{MAX_BYTES_AGAIN:,} bytes of files that are included again"
                )
            return _Text(path, self._tally)

    def _tally(self, items: int) -> int:
        self.items += items
        return self.items

    def _included(self, text: _Text, chain: tuple[Path, ...]) -> Path:
        """The file that INCLUDE names: beside the main file, as simulators have it, or beside this one."""
        keyword = Keyword("INCLUDE", text.path, text.line)
        name = "".join(filter(None, text.take(_FILE_NAME).groups())).strip()
        name = re.sub(r"\$\w+", lambda alias: self.aliases.get(alias[0], alias[0]), name).replace("\\", "/")
        try:
            path = next(
                folder / name for folder in (self.folder, text.path.parent) if (folder / name).is_file()
            )
        except (StopIteration, OSError):
            raise keyword.error(f"there is no file {name[:200]!r} in {self.folder}") from None
        if path.resolve() in chain:
            raise keyword.error(f"{name} includes itself, in a cycle")
        if len(chain) > MAX_INCLUDE_DEPTH:
            raise keyword.error(f"files are nested past the limit of {MAX_INCLUDE_DEPTH} deep")
        return path
