"""A file that the user named: whether it exists, what kind it is, and its text."""

import gzip
import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError

from charset_normalizer import from_bytes

from bfgrn.messages import BfgrnError, listed, suggest

# Looking at one character keeps the library from guessing by language, which takes UTF-8's "TNFα" for Windows.
_DECODING: dict = {"cp_isolation": ["utf_8", "utf_16", "cp1252"], "steps": 1, "chunk_size": 1}


def existing(path: str | Path) -> Path:
    """`path` with `~` expanded, or a message that offers the nearest name in its folder."""
    found = Path(path).expanduser()
    if found.exists():
        return found
    beside = [entry.name for entry in found.parent.iterdir()] if found.parent.is_dir() else []
    raise BfgrnError(f"There is no file '{path}'. {suggest(found.name, beside) if beside else ''}".strip())


def format_of(path: str | Path) -> str:
    """The suffix that says what a file holds: `.gmt` for `sets.GMT.gz`, and for a zip of that file."""
    name = str(path)
    if name.lower().endswith(".zip"):
        with whole(path), zipfile.ZipFile(existing(path)) as archive:
            name = _only_member(archive)
    return Path(name.lower().removesuffix(".gz")).suffix


def read_bytes(path: str | Path) -> bytes:
    """The content of a file, unpacked if it is `.gz` or `.zip`."""
    file = existing(path)
    with whole(file):
        if file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as archive:
                return archive.read(_only_member(archive))
        return gzip.decompress(file.read_bytes()) if file.suffix.lower() == ".gz" else file.read_bytes()


def read_text(path: str | Path) -> str:
    match = from_bytes(read_bytes(path), preemptive_behaviour=False, **_DECODING).best()
    if match is None or "\0" in str(match):
        raise BfgrnError(f"{path} is not a text file. Save it as 'CSV UTF-8' or as .xlsx.")
    return str(match)


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise BfgrnError(f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def whole(path: str | Path) -> Iterator[None]:
    """Turn what unpacking and parsing raise on a damaged file into a message."""
    try:
        yield
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, ParseError) as error:
        raise BfgrnError(f"{path} cannot be read ({error}). Check that it is whole and a table.") from None


def _only_member(archive: zipfile.ZipFile) -> str:
    files = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in files if not Path(name).name.lower().startswith((".", "readme", "licen"))]
    if len(names) != 1:
        raise BfgrnError(
            f"{archive.filename} holds {len(names)} files ({listed(names, 4)}). Unpack it, and name one."
        )
    return names[0]
