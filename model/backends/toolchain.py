"""Checking that a machine has what the compilers need.

Each check returns a message that says what is missing and how to mend it, or "" if nothing is.
"""

import ctypes
import os
import shlex
import shutil
import sysconfig
import tempfile
from pathlib import Path

_LOAD_GCC = 'run `module load gcc`, or put setup = ["module load gcc"] in the site profile'


def cpp_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "g++")


def cpp_folder() -> Path:
    """Return where the C++ kernels are built: in the site's compile cache, if it names one."""
    return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or tempfile.gettempdir())


def missing_for_cpp() -> str:
    compiler = cpp_compiler()[0]
    if not shutil.which(compiler):
        return f"the C++ compiler {compiler} was not found; {_LOAD_GCC}"
    return unfit_cache(cpp_folder())


def missing_for_triton() -> str:
    """Check that Triton can build its small C module, link it to the driver, and load it."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"the C compiler {compilers[0]} was not found; {_LOAD_GCC}"
    cache = os.environ.get("TRITON_CACHE_DIR") or Path.home() / ".triton"
    return _missing_headers() or _missing_driver_library() or unfit_cache(Path(cache))


def _missing_headers() -> str:
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    if header.exists():
        return ""
    return (
        f"{header} is missing; install again with a Python that has its headers, as in "
        "`module load python && rm -r .venv && make install`"
    )


def _missing_driver_library() -> str:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return (
            "libcuda.so.1 was not found; run `export LD_LIBRARY_PATH=FOLDER:$LD_LIBRARY_PATH` "
            "with the driver's folder, or put that line in the site profile's setup"
        )
    return ""


def unfit_cache(folder: Path) -> str:
    """Check that compiled code can be written to this folder, which it creates, and run from it."""
    cure = (
        "set compile_cache in the site profile, or run "
        "`export TORCHINDUCTOR_CACHE_DIR=FOLDER TRITON_CACHE_DIR=FOLDER` with another folder"
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"the compile cache {folder} cannot be written ({error.strerror}); {cure}"
    if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        return f"the compile cache {folder} is on a file system that forbids execution; {cure}"
    return ""
