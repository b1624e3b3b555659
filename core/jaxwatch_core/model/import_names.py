"""Tells which distribution provides an imported module, before anything is installed.

An index cannot be asked this. Most distributions are named as their module is, and this module lists the usual
exceptions. The answer is a guess: where an environment exists, its own records are the better source.
"""

import sys

from packaging.utils import canonicalize_name

# In the standard library of some Python from 3.8 on, but perhaps not in that of the Python that runs jaxwatch.
_STANDARD_IN_SOME_PYTHON = """
    __main__ aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils
    dummy_threading formatter imghdr imp lib2to3 mailcap msilib nis nntplib ossaudiodev parser pipes smtpd sndhdr spwd
    sunau symbol telnetlib uu xdrlib
"""
_STANDARD = sys.stdlib_module_names | set(_STANDARD_IN_SOME_PYTHON.split())

_NAMED_OTHERWISE = {
    "_pytest": "pytest",
    "absl": "absl-py",
    "acme": "dm-acme",
    "aqt": "aqtp",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "gin": "gin-config",
    "git": "gitpython",
    "google.protobuf": "protobuf",
    "grpc": "grpcio",
    "haiku": "dm-haiku",
    "hydra": "hydra-core",
    "jwt": "pyjwt",
    "mpl_toolkits": "matplotlib",
    "mujoco.mjx": "mujoco-mjx",
    "orbax": "orbax-checkpoint",
    "orbax.export": "orbax-export",
    "ot": "pot",
    "ott": "ott-jax",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "pylab": "matplotlib",
    "reverb": "dm-reverb",
    "ruamel": "ruamel-yaml",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "sonnet": "dm-sonnet",
    "tree": "dm-tree",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
# Many distributions share these, and each is named after its whole path, such as google-cloud-storage.
_NAMESPACES = ("google", "google.cloud")


def is_standard(module: str) -> bool:
    """Whether a module, such as `os.path`, is in the standard library of any Python that jaxwatch can test."""
    return module.partition(".")[0] in _STANDARD


def distribution_for(module: str) -> str:
    """Returns the normalized name of the distribution that most likely provides a module.

    Give the whole dotted name, since `orbax.export` and `orbax.checkpoint` come from two distributions. For
    `from a import b`, that is `a.b`.
    """
    parts = module.split(".")
    for length in range(len(parts), 0, -1):
        prefix = ".".join(parts[:length])
        if prefix in _NAMED_OTHERWISE:
            return _NAMED_OTHERWISE[prefix]
        if prefix in _NAMESPACES:
            return canonicalize_name(".".join(parts[: length + 1]))
    return canonicalize_name(parts[0])
