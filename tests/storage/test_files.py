import errno
import os
import stat
from pathlib import Path

import pytest

from tercet.errors import TercetError
from tercet.storage import check_output_file, write_file_atomically


def write_bytes(file, content, force=False):
    with write_file_atomically(file, force) as stream:
        stream.write(content)


def test_replacing_a_file_requires_force_and_keeps_its_mode(tmp_path):
    write_bytes(file := tmp_path / "a", b"old")
    file.chmod(0o600)
    with pytest.raises(TercetError, match=r"a already exists\. Pass --force"):
        write_bytes(file, b"new")
    assert file.read_bytes() == b"old"
    write_bytes(file, b"new", force=True)
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode), [*tmp_path.iterdir()]) == (b"new", 0o600, [file])


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_file_created_during_the_write_is_not_replaced(tmp_path, monkeypatch, has_hard_links):
    def reject_link(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_link)
    with pytest.raises(TercetError, match="--force"), write_file_atomically(tmp_path / "a"):
        write_bytes(tmp_path / "a", b"other")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"other"]


def test_pipes_and_descriptors_need_no_force(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_bytes(tmp_path / "pipe", b"piped")
        assert pipe.read() == b"piped"
    (tmp_path / "log").write_bytes(b"old ")
    with (tmp_path / "log").open("ab") as log:
        write_bytes(f"/dev/fd/{log.fileno()}", b"new")
    assert (tmp_path / "log").read_bytes() == b"old new"


def test_unusable_path_is_rejected_even_with_force(tmp_path):
    (tmp_path / "a").touch()
    for path, message in ((tmp_path, "is a directory"), (tmp_path / "a/b", "not a writable directory")):
        with pytest.raises(TercetError, match=message):
            check_output_file(path, force=True)
