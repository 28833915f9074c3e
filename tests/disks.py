"""A real ext4 file system in an image, which can fill up and lose its power. It needs root."""

import fcntl
import os
import struct
import subprocess
from pathlib import Path

import pytest

needs_loop_devices = pytest.mark.skipif(
    not os.access("/dev/loop-control", os.W_OK), reason="mounting a disk image needs root"
)

# The ioctl with which file system developers test crashes. Neither mode writes waiting data.
_SHUT_DOWN = 0x8004587D
_WITH_JOURNAL, _WITHOUT_JOURNAL = 1, 2


class Disk:
    """Mounted at `path` for the length of a `with` block."""

    def __init__(self, path, megabytes=256):
        self.path = path
        self._image = Path(f"{path}.image")
        self._megabytes = megabytes

    def __enter__(self):
        self.path.mkdir()
        _run("mkfs.ext4", "-q", "-b4096", "-i4096", "-m0", self._image, f"{self._megabytes}M")
        _run("mount", "-o", "loop", self._image, self.path)
        self.path.chmod(0o700)
        self.sync()
        return self

    def __exit__(self, *exception):
        _run("umount", "--lazy", self.path)
        self._image.unlink()

    def sync(self):
        _run("sync", "--file-system", self.path)

    def cut_power(self, *, journal_written=True):
        """Nothing reaches the image after this.

        With the journal written, every name and time is there, but not the content of new files.
        That is how ext4 stands from 5 to 30 seconds after a write.
        """
        folder = os.open(self.path, os.O_RDONLY)
        mode = _WITH_JOURNAL if journal_written else _WITHOUT_JOURNAL
        fcntl.ioctl(folder, _SHUT_DOWN, struct.pack("I", mode))
        os.close(folder)

    def mount_again(self):
        """A copy of the image, since another test's sandbox may hold on to the old mount."""
        copy = self._image.with_suffix(".copy")
        _run("umount", "--lazy", self.path)
        _run("cp", "--sparse=always", self._image, copy)
        copy.replace(self._image)
        _run("mount", "-o", "loop", self._image, self.path)


def _run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
