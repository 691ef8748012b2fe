import errno
from pathlib import Path

import pytest

from dmpcs import DmpcsError
from dmpcs.io.atomic_write import check_outputs, write_outputs


def test_full_disk_preserves_existing_files_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    first, second, written = tmp_path / "first", tmp_path / "second", []
    first.write_bytes(b"old")

    def fail_second_fsync(descriptor):
        if written:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(descriptor)

    monkeypatch.setattr("os.fsync", fail_second_fsync)
    with pytest.raises(DmpcsError, match="second: No space"):
        write_outputs({first: b"new", second: b"new"}, force=True)
    assert list(tmp_path.iterdir()) == [first]
    assert first.read_bytes() == b"old"


def test_hard_link_to_input_is_rejected_as_output(tmp_path):
    (tmp_path / "input").touch()
    (tmp_path / "link").hardlink_to(tmp_path / "input")
    with pytest.raises(DmpcsError, match="is an input"):
        check_outputs([tmp_path / "link"], force=True, inputs=[tmp_path / "input"])


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_concurrent_write_without_force_fails_and_preserves_first_writer(
    tmp_path, monkeypatch, has_hard_links
):
    image, report = tmp_path / "image", tmp_path / "report"

    def reject_hard_link(path, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    def write_concurrently():
        report.write_bytes(b"first writer")
        yield b"second writer"

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_hard_link)
    with pytest.raises(DmpcsError, match="report already exists"):
        write_outputs({image: b"second writer", report: write_concurrently()}, force=False)
    assert list(tmp_path.iterdir()) == [report]
    assert report.read_bytes() == b"first writer"
    write_outputs({image: b"new"}, force=False)
    assert image.read_bytes() == b"new"
