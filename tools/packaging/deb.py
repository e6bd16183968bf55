"""The Debian package: the command, the C library and its header. It depends on Debian's libraries."""

import shutil
import tempfile
from pathlib import Path

from contents import (
    HEADER,
    LIBRARY,
    PLUGIN,
    PROJECT,
    ROOT,
    VERSION,
    copy_binaries,
    copyright_of,
    header_only_packages,
    output_of,
)


def dependencies_of(library: Path, scratch: Path) -> str:
    # dpkg-shlibdeps insists on a source package.
    (scratch / "debian").mkdir()
    (scratch / "debian/control").touch()
    return output_of("dpkg-shlibdeps", "-O", "--warnings=0", library, cwd=scratch).strip().partition("=")[2]


def make_deb(bazel_bin: Path, destination: Path) -> Path:
    architecture = output_of("dpkg", "--print-architecture").strip()
    multiarch = output_of("dpkg-architecture", "--query", "DEB_HOST_MULTIARCH").strip()
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch, "stage")
        libraries = stage / "usr/lib" / multiarch
        (stage / "DEBIAN").mkdir(parents=True)
        copy_binaries(bazel_bin, stage / "usr/bin", libraries)
        description = PROJECT["description"]
        control = {
            "Package": PROJECT["name"],
            "Version": VERSION,
            "Architecture": architecture,
            "Maintainer": "The grapnel project",
            "Installed-Size": sum(path.stat().st_size for path in libraries.iterdir()) // 1024,
            # The plugin is loaded only for a GPU, so NVIDIA's libraries are not among these.
            "Depends": dependencies_of(libraries / LIBRARY, Path(scratch)),
            "Section": "devel",
            "Priority": "optional",
            "Description": f"{description}\n The grapnel command, the C library and its header"
            + (", with the CUDA plugin." if (libraries / PLUGIN).exists() else "."),
        }
        texts = {
            "DEBIAN/control": "".join(f"{name}: {value}\n" for name, value in control.items()),
            "DEBIAN/triggers": "activate-noawait ldconfig\n",
            f"usr/lib/{multiarch}/pkgconfig/grapnel.pc": (
                f"Name: grapnel\nDescription: {description}\nVersion: {VERSION}\nLibs: -lgrapnel\n"
            ),
            "usr/include/grapnel.h": HEADER.read_text(),
            "usr/share/doc/grapnel/copyright": (ROOT / "LICENSE").read_text(),
            **{
                f"usr/share/doc/grapnel/licenses/{name}": copyright_of(name).read_text()
                for name in header_only_packages()
            },
            "usr/share/doc/grapnel/examples/example.c": HEADER.with_name("example.c").read_text(),
        }
        for name, text in texts.items():
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).write_text(text)
        name = f"{PROJECT['name']}_{VERSION}_{architecture}.deb"
        output_of("dpkg-deb", "--root-owner-group", "-z1", "--build", stage, Path(scratch, name))
        return Path(shutil.move(Path(scratch, name), destination / name))
