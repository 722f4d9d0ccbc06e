"""A stand-in for a bucket: `standin://` paths whose objects lie in a local folder.

As in a bucket, nothing can be appended to or locked, and the operating system cannot open a path.
Only `checkpoints` shows its real place, since Orbax has drivers of its own for real buckets.
"""

import pathlib

import fsspec
from etils import epath
from etils.epath import backend, gpath
from fsspec.implementations.local import LocalFileSystem

SCHEME = "standin://"


@epath.register_path_cls(SCHEME)
class StandIn(gpath.PosixGPath):
    _backend = backend.os_backend

    def __new__(cls, *parts):
        return super().__new__(cls, *map(_local, parts))

    def __init__(self, *parts):
        if pathlib.PurePath.__init__ is not object.__init__:
            super().__init__(*map(_local, parts))

    def __str__(self):
        return SCHEME + self._path_str

    def __fspath__(self):
        return self._path_str if "checkpoints" in self.parts else "/dev/null/bucket"

    def open(self, mode="r", **options):
        assert "a" not in mode
        return super().open(mode, **options)

    def resolve(self):
        return epath.Path(self._path_str) if "checkpoints" in self.parts else self


class StandInFiles(LocalFileSystem):
    protocol = "standin"

    @classmethod
    def _strip_protocol(cls, path):
        return _local(path)


def _local(path):
    return str(path).removeprefix(SCHEME)


fsspec.register_implementation("standin", StandInFiles, clobber=True)
