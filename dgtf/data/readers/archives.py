"""Zip and tar files, each unpacked into the cache once."""

import tarfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dgtf import files
from dgtf.data.readers.walking import DEEPEST
from dgtf.errors import InputError

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_VERSION = 2  # Raise it when an archive would unpack differently.
_UTF8_FLAG = 0x800


def unpack_archive(archive: Path) -> Path:
    def fill(folder: Path) -> None:
        try:
            (_unzip if archive.suffix.lower() == ".zip" else _untar)(archive, folder)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, RuntimeError) as error:
            raise InputError(f"Cannot unpack {archive}: {error}") from None

    return files.cached_folder("unpacked", (_VERSION, files.stamp(archive)), fill)


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        _check_depth(archive, members.namelist())
        for member in members.infolist():
            if not member.flag_bits & _UTF8_FLAG:  # `zip` and macOS write UTF-8 without saying so.
                with suppress(UnicodeError):
                    member.filename = member.filename.encode("cp437").decode()
            members.extract(member, folder)  # It strips `..` and leading slashes, and makes no links.


def _untar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        _check_depth(archive, members.getnames())
        members.extractall(folder, filter="data")


def _check_depth(archive: Path, names: Iterable[str]) -> None:
    if any(name.count("/") > DEEPEST for name in names):
        raise InputError(f"{archive} has folders more than {DEEPEST} deep. Move the images up.")
