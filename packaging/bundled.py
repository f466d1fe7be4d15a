"""Finishes an unpacked wheel whose libraries came from a conda environment.

Usage: bundled.py ENVIRONMENT UNPACKED_WHEEL

It adds the libraries' licences, which must travel with them, and removes the environment's path.
conda writes that path into each library, as the place of its settings, plugins and data. On a
user's host, whoever could create that folder could have OpenSSL load their code.
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Only root could create it, and by convention nobody does.
NOWHERE = b"/nonexistent"
# The static libraries that packaging/build takes from Debian, and their packages.
BORROWED = {
    "libcrypto.a": "libssl-dev",
    "libinih.a": "libinih-dev",
    "libncursesw.a": "libncurses-dev",
    "libtinfo.a": "libncurses-dev",
}


def elf_files(wheel: Path) -> Iterator[Path]:
    for path in sorted(wheel.rglob("*")):
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            yield path


def keep_relative_rpath(path: Path) -> None:
    """auditwheel does this only for the files that need a bundled library."""
    rpath = subprocess.check_output(["patchelf", "--print-rpath", path], text=True).strip()
    relative = ":".join(folder for folder in rpath.split(":") if folder.startswith("$ORIGIN"))
    if relative != rpath:
        change = ["--force-rpath", "--set-rpath", relative] if relative else ["--remove-rpath"]
        subprocess.check_call(["patchelf", *change, path])


def remove_prefix(path: Path, prefix: bytes) -> None:
    """Rewrites each C string in place and pads it with zeros, as conda did to put the path in."""

    def rewritten(found: re.Match[bytes]) -> bytes:
        return found[0].replace(prefix, NOWHERE).ljust(len(found[0]), b"\0")

    path.write_bytes(re.sub(re.escape(prefix) + rb"[^\0]*", rewritten, path.read_bytes()))


def packages_by_library(environment: Path) -> dict[str, dict[str, Any]]:
    packages = [json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json")]
    return {
        name.removeprefix("lib/"): package
        for package in packages
        for name in package["files"]
        if name.startswith("lib/")
    }


def add_licences(environment: Path, wheel: Path) -> None:
    [metadata] = wheel.glob("*.dist-info")
    packages, into = packages_by_library(environment), metadata / "licenses"
    shared = [re.sub(r"-[0-9a-f]{8}\b", "", path.name) for path in wheel.glob("oncecache.libs/*")]
    index = []

    for library in sorted([*shared, "libarchive.a"]):
        package = packages[library]
        terms = Path(package["extracted_package_dir"], "info", "licenses")
        if not terms.is_dir():
            sys.exit(f"{terms} is missing; if conda's cache was cleaned, remove {environment}")
        shutil.copytree(terms, into / package["name"], dirs_exist_ok=True)
        index.append(f"{library} {package['name']} conda-forge/{package['fn']}\n")

    # libelf's LGPL 3 is a supplement to this text, which its package lacks.
    shutil.copy("/usr/share/common-licenses/GPL-3", into / "elfutils")

    for library, name in BORROWED.items():
        (into / name).mkdir(exist_ok=True)
        shutil.copy(f"/usr/share/doc/{name}/copyright", into / name)
        query = ["dpkg-query", "--show", "--showformat=${source:Package}=${source:Version}", name]
        index.append(f"{library} {name} debian/{subprocess.check_output(query, text=True)}\n")
    (into / "INDEX").write_text("".join(index))


def main() -> None:
    environment, wheel = (Path(argument).resolve() for argument in sys.argv[1:])
    add_licences(environment, wheel)
    for path in elf_files(wheel):
        keep_relative_rpath(path)
        remove_prefix(path, bytes(environment))


if __name__ == "__main__":
    main()
