"""Keeps each file as it was before a run first changed it, so that the run can be undone.

The program's processes fill the vault, and the supervisor or its guardian empties it. The vault is
no temporary folder, since for a while it holds the only copy of a file. Each kept path has a folder
there, with `entry.json` and, for a regular file, its `content`.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

# Why a path was made. A cache is a compiler's or an import's.
Purpose = Literal["program", "download", "cache"]


class Entry(NamedTuple):
    path: str
    mode: int
    inode: int
    size: int
    modified: int  # in nanoseconds
    link: str  # the target of a symbolic link

    @classmethod
    def of(cls, path: str) -> Entry | None:
        try:
            status = os.lstat(path)
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        except (OSError, ValueError):
            return None
        return cls(path, status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, link)


class Aftermath(NamedTuple):
    """What became of the files of a run that was cut short."""

    restored: list[str]
    created: list[str]
    problems: list[str]  # sentences


def home_of_vaults() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(state or os.path.expanduser("~/.local/state"), "xpu-compile-enable").absolute()


def vault_for(folder: Path) -> Path:
    """The vault of the run that has this scratch folder."""
    return home_of_vaults() / f"{folder.parent.name}-{folder.name}"


def forgotten_vaults() -> list[Path]:
    """The vaults whose runs have no live supervisor on this machine."""
    import psutil

    vaults = (vault for vault in home_of_vaults().glob("xpu-check-*") if not vault.suffix)
    return [vault for vault in vaults if not psutil.pid_exists(int(vault.name.split("-")[2]))]


class Keeper:
    """One run's vault. Several processes may fill it at once: the first to keep a path wins."""

    def __init__(self, folder: Path, vault: Path) -> None:
        self.vault = vault
        self._marks = folder / "created"  # a file for each path that did not exist
        self._ignored = tuple(f"{os.path.realpath(each)}{os.sep}" for each in (folder, vault))

    def before_writing(self, path: str, purpose: Purpose = "program") -> None:
        path = os.path.realpath(path)
        if not os.path.isdir(path):
            self._keep(path, purpose, may_link=False)
            self._stop_sharing(path)

    def before_creating(self, path: str, purpose: Purpose = "program") -> None:
        if not os.path.lexists(path):
            self._keep(_of_the_name(path), purpose, may_link=True)

    def before_removing(self, path: str) -> None:
        """Keep a path that is about to be removed. Of a folder, only the folder itself."""
        if os.path.lexists(path):
            self._keep(_of_the_name(path), "program", may_link=True)

    def before_moving(self, source: str, target: str, purpose: Purpose = "program") -> None:
        for path in tree(source):
            self.before_removing(path)
        for path in tree(source):
            moved = os.path.normpath(os.path.join(target, os.path.relpath(path, source)))
            self._keep(_of_the_name(moved), purpose, may_link=True)

    def created(self, *purposes: Purpose) -> list[str]:
        """The paths that the run made for these purposes, and that still exist."""
        marks = (os.fsdecode(mark.read_bytes()).partition(" ") for mark in self._marks.glob("*"))
        return sorted(path for why, _, path in marks if why in purposes and os.path.lexists(path))

    def discard(self) -> None:
        """Let the run's changes stand."""
        if self.vault.exists():  # renamed first, as half a vault must never be restored
            _remove(self.vault.rename(self.vault.with_suffix(".discarded")))

    def restore(self, *, set_aside: bool = False) -> Aftermath:
        """Undo the run's changes. With `set_aside`, its own versions of the files are saved."""
        restored, problems = [], []
        aside = self.vault.with_suffix(".replaced")
        for kept, entry in self._entries():
            try:
                if _differs(entry):
                    if set_aside and os.path.isfile(entry.path):
                        _copy_into(aside, entry.path)
                    _put_back(entry, kept / "content")
                    restored.append(entry.path)
                _remove(kept.rename(kept.with_suffix(".done")))
            except OSError as error:
                problems.append(f"{entry.path} could not be put back ({error}). See {kept}.")
        if not problems:
            self.discard()
        if aside.exists():
            problems.append(f"What the run had written to them is in {aside}, yours to delete.")
        return Aftermath(sorted(restored), self.created("program", "download"), problems)

    def _entries(self) -> list[tuple[Path, Entry]]:
        """The kept paths, in the order in which they are put back.

        Folders first, from the outside in. Then files, the one that was kept first last.
        """
        files = sorted(self.vault.glob("*.kept/entry.json"), key=lambda f: -f.stat().st_mtime_ns)
        found = [(file.parent, Entry(*json.loads(file.read_bytes()))) for file in files]
        folders = [each for each in found if stat.S_ISDIR(each[1].mode)]
        folders.sort(key=lambda each: each[1].path)
        return folders + [each for each in found if not stat.S_ISDIR(each[1].mode)]

    def _keep(self, path: str, purpose: Purpose, *, may_link: bool) -> None:
        if path.startswith((*self._ignored, "/proc/", "/sys/")) or "__pycache__" in path:
            return
        entry = Entry.of(path)  # before the marks are read, as another process may be making it
        kept, mark = self.vault / f"{_name_for(path)}.kept", self._marks / _name_for(path)
        if kept.exists() or mark.exists():
            return
        is_new = any((self._marks / _name_for(str(each))).exists() for each in Path(path).parents)
        if entry is None or is_new:
            with contextlib.suppress(FileNotFoundError):  # the run is over
                self._marks.mkdir(exist_ok=True)
                mark.write_bytes(os.fsencode(f"{purpose} {path}"))
        elif stat.S_IFMT(entry.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            try:
                self._store(entry, kept, may_link)
            except OSError as error:
                raise RuntimeError(
                    f"xpu-compile-enable cannot keep a copy of {path} in {self.vault.parent} "
                    f"({error.strerror}), so the program may not change it. Set XDG_STATE_HOME to "
                    "a folder with room, or open the file for reading only."
                ) from None

    def _store(self, entry: Entry, kept: Path, may_link: bool) -> None:
        self.vault.mkdir(0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self.vault))
        try:
            if stat.S_ISREG(entry.mode) and not (may_link and _link(entry.path, draft / "content")):
                if entry.size > shutil.disk_usage(draft).free:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                shutil.copy2(entry.path, draft / "content")
            (draft / "entry.json").write_text(json.dumps(entry))
            draft.rename(kept)
        except OSError:
            shutil.rmtree(draft)
            if not kept.exists() and os.path.lexists(entry.path):
                raise

    def _stop_sharing(self, path: str) -> None:
        """Copy any content that is only a hard link to this file, as one that was moved is."""
        if os.path.isfile(path) and os.stat(path).st_nlink > 1:
            for content in self.vault.glob("*.kept/content"):
                if content.samefile(path):
                    _replace_with_copy(content, str(content))


def tree(path: str) -> list[str]:
    """The path and all that is within it, outer ones first. It follows no symbolic link."""
    found = [path] if os.path.lexists(path) else []
    for folder, folders, files in () if os.path.islink(path) else os.walk(path):
        found += [os.path.join(folder, name) for name in (*folders, *files)]
    return found


def _of_the_name(path: str) -> str:
    """The real path, except that a link in the last place stays a link."""
    folder, name = os.path.split(path.rstrip(os.sep))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _name_for(path: str) -> str:
    return hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:32]


def _link(source: str, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:  # such as from one file system to another
        return False
    return True


def _differs(entry: Entry) -> bool:
    if stat.S_ISDIR(entry.mode):
        return os.path.islink(entry.path) or not os.path.isdir(entry.path)
    return Entry.of(entry.path) != entry


def _put_back(entry: Entry, content: Path) -> None:
    now = Entry.of(entry.path)
    if now and not (stat.S_ISREG(now.mode) and stat.S_ISREG(entry.mode)):
        (shutil.rmtree if stat.S_ISDIR(now.mode) else os.remove)(entry.path)
        now = None
    os.makedirs(os.path.dirname(entry.path), exist_ok=True)
    if stat.S_ISDIR(entry.mode):
        os.mkdir(entry.path)
        os.chmod(entry.path, stat.S_IMODE(entry.mode))
    elif entry.link:
        os.symlink(entry.link, entry.path)
    elif now and now.inode == entry.inode:  # in place, so that its other names get it too
        shutil.copyfile(content, entry.path)
        with contextlib.suppress(PermissionError):  # only its owner may set a file's time
            shutil.copystat(content, entry.path)
    elif now or content.stat().st_nlink > 1 or not _link(str(content), Path(entry.path)):
        _replace_with_copy(content, entry.path)


def _remove(folder: Path) -> None:
    """Delete a folder of the vault, as far as possible.

    Windows keeps a read-only file. Making it writable would change its other names too.
    """
    shutil.rmtree(folder, ignore_errors=True)


def _replace_with_copy(source: Path, target: str) -> None:
    with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as beside:
        os.replace(shutil.copy2(source, beside), target)


def _copy_into(folder: Path, path: str) -> None:
    copy = folder.joinpath(*Path(path).parts[1:])
    folder.mkdir(0o700, exist_ok=True)
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(path, copy)
