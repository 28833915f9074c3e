"""A fixture that sees which files and folders this process writes through to the disk."""

import os

import pytest


@pytest.fixture
def fsyncs(monkeypatch):
    """The inode numbers of all that has been synced."""
    synced, fsync = set(), os.fsync

    def watched(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", watched)
    return synced
