"""Makes the loopback index list the real index's files, so that a real release can be held back and then appear."""

from jaxwatch_clients.default_index import default_index
from jaxwatch_clients.package_index import PackageIndex
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials


class _Listings(dict):
    def __init__(self, is_out):
        self._is_out, self._catalogue = is_out, PackageIndex(Indexes(url=default_index()), Credentials())

    def __contains__(self, name):
        return bool(self[name])

    def __missing__(self, name):
        self[name] = [
            {
                "filename": file.filename,
                "url": file.url,
                "hashes": file.digests,
                "requires-python": file.requires_python,
                "upload-time": file.upload_time.isoformat(),
                "yanked": file.is_yanked and name != "flax",  # as on the day
            }
            for version, files in self._catalogue.files(name).items()
            for file in files
            if self._is_out(name, version, file.upload_time.isoformat())
        ]
        return self[name]


def mirror(index, is_out):
    """Lists only the files for which `is_out(name, version, upload_time)` is true. Call it again to change that."""
    index.listings = _Listings(is_out)
