"""Opening HDF5 files on any file system, and finding the files that they refer to."""

import errno
from collections.abc import Iterator
from pathlib import Path

import h5py

# What locking a file raises where it cannot be done, as on many clusters. 524 is Lustre's and NFS's ENOTSUPP.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)


def open_hdf5(path: Path, mode: str = "r") -> h5py.File:
    # Not without locks from the start: HDF5 refuses that for a file that the user's program has open.
    try:
        return h5py.File(path, mode)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        return h5py.File(path, mode, locking=False)


def linked_files(path: Path) -> list[Path]:
    """The other files that hold parts of this one, through external links or virtual datasets."""

    def within(group: h5py.Group) -> Iterator[str]:
        for name in group:
            if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
                yield link.filename
            elif isinstance(link, h5py.HardLink) and isinstance(item := group[name], h5py.Group):
                yield from within(item)
            elif isinstance(link, h5py.HardLink) and item.is_virtual:
                yield from (source.file_name for source in item.virtual_sources())

    with open_hdf5(path) as file:
        return [path.parent / name for name in sorted(set(within(file)))]
