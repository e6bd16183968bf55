"""What the wheel and the Debian package share: the project's facts, and its binaries."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADER = ROOT / "bindings/c/grapnel.h"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION = re.findall(r'#define GRAPNEL_VERSION "(.*)"', HEADER.read_text())[0]

PROGRAM = "grapnel"
LIBRARY = "libgrapnel.so"
PLUGIN = "libgrapnel_cuda.so"


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=cwd).stdout


def header_only_packages() -> list[str]:
    """The Debian packages whose code is compiled in, so that no shared library shows them."""
    boost = output_of("dpkg-query", "--search", "/usr/include/boost/beast.hpp").split(":")[0]
    return [boost, "libcli11-dev", "libeigen3-dev", "nlohmann-json3-dev", "rapidjson-dev"]


def copyright_of(package: str) -> Path:
    return Path("/usr/share/doc", package, "copyright")


def copy_binaries(bazel_bin: Path, programs: Path, libraries: Path) -> None:
    """Copy what //tools/packaging:binaries built, without symbols or Bazel's search paths."""
    copies = {bazel_bin / "tools/packaging" / PROGRAM: programs, bazel_bin / "tools/packaging" / LIBRARY: libraries}
    if (plugin := bazel_bin / "kernels/gpu/cuda" / PLUGIN).exists():
        copies[plugin] = libraries
    for source, folder in copies.items():
        folder.mkdir(parents=True, exist_ok=True)
        target = Path(shutil.copyfile(source, folder / source.name))
        target.chmod(0o755 if source.name == PROGRAM else 0o644)
        output_of("strip", "--strip-unneeded", target)
    output_of("patchelf", "--remove-rpath", programs / PROGRAM)
