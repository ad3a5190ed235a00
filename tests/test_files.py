import errno
import os
import signal
from pathlib import Path

import pytest

from opdef import InputError
from opdef.files import write_files


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "a").write_bytes(b"old a")
    (tmp_path / "b").write_bytes(b"old b")
    return tmp_path / "a", tmp_path / "b"


def test_replaces_and_deletes_together(tmp_path, pair):
    write_files({pair[0]: b"new", pair[1]: None, tmp_path / "c": lambda stream: stream.write(b"c")})
    assert contents(tmp_path) == {"a": b"new", "c": b"c"}


def test_a_full_disk_changes_nothing(tmp_path, pair):
    def fill(stream):
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match="b: cannot write: No space left"):
        write_files({pair[0]: b"new", pair[1]: fill})
    assert contents(tmp_path) == {"a": b"old a", "b": b"old b"}


@pytest.mark.parametrize("failing_rename", range(2))
@pytest.mark.parametrize(
    ("error", "raised"), [(OSError("busy"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_between_renames_is_rolled_back(tmp_path, pair, monkeypatch, failing_rename, error, raised):
    calls, replace = iter(range(99)), Path.replace

    def unreliable(self, target):
        if next(calls) == failing_rename:
            raise error
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(raised):
        write_files({pair[0]: b"new a", pair[1]: b"new b"})
    assert contents(tmp_path) == {"a": b"old a", "b": b"old b"}


def test_ctrl_c_waits_until_the_files_are_switched(tmp_path, pair, monkeypatch):
    replace, handler = Path.replace, signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT)))
    try:
        with pytest.raises(KeyboardInterrupt):
            write_files({pair[0]: b"new a", pair[1]: b"new b"})
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert contents(tmp_path) == {"a": b"new a", "b": b"new b"}


def test_keeps_the_owner(pair):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), [os.getegid(), *os.getgroups()][-1])
    os.chown(pair[0], *owner)
    write_files({pair[0]: b"new"})
    assert (pair[0].stat().st_uid, pair[0].stat().st_gid) == owner


def test_keeps_links_and_permissions(tmp_path, pair):
    pair[0].chmod(0o600)
    (tmp_path / "link").symlink_to(pair[0])
    write_files({tmp_path / "link": b"new"})
    assert (tmp_path / "link").is_symlink()
    assert (pair[0].read_bytes(), pair[0].stat().st_mode & 0o777) == (b"new", 0o600)
