"""Opening the files that users name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG

from permea.errors import InputError


@contextmanager
def reading(path: Path) -> Iterator[int]:
    """Yield the size of a plain file (a pipe may never end). A failure to read it becomes an input error."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r}: a file's name cannot hold a null character")
    try:
        status = path.stat()
        if not S_ISREG(status.st_mode):
            raise InputError(f"{path}: cannot be read: it is a folder, a pipe or a device, not a plain file")
        yield status.st_size
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it with that encoding") from None
