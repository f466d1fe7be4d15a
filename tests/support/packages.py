"""The packages that the tests install."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, Build

LAST_RELEASE = "24739b8"


def built(pattern):
    found = list((ROOT / "build" / "packages").glob(pattern))
    if not found:
        pytest.skip("needs what `./dev package` builds")
    return found[0]


def copy_of(host, package):
    """In the test's folder, which a copy of the machine or a container sees too."""
    return Path(shutil.copy(package, host.folder))


def source_of_last_release():
    """Unpacked once from git's history, or None without that history."""
    source = ROOT / "build" / "boot" / LAST_RELEASE
    if not (source / "CMakeLists.txt").exists():
        git = ["git", "-C", ROOT, "archive", LAST_RELEASE]
        archive = subprocess.run(git, check=False, capture_output=True)
        if archive.returncode != 0:
            return None
        source.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", source], check=True, input=archive.stdout)
    return source


def deb_of_last_release():
    if not (source := source_of_last_release()):
        return None
    if not list(source.glob("build/packages/*.deb")):
        build = ["env", f"PYTHON={sys.executable}", source / "packaging" / "build", "deb"]
        subprocess.run(build, check=True)
    return next(source.glob("build/packages/*.deb"))


def build_of_last_release(target="oncecached"):
    with open(ROOT / "build" / "last-release.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source := source_of_last_release()):
            pytest.skip("this checkout lacks the last release's commit")
        build = Build(source / "build" / "daemon")
        if not build.daemon.exists():
            subprocess.run(["cmake", "-GNinja", "-S", source, "-B", build.folder], check=True)
        subprocess.run(["cmake", "--build", build.folder, "-t", target], check=True)
        return build


def deb_of_a_later_version(host, deb):
    host.run("dpkg-deb", "--raw-extract", deb, "later")
    host.run("sed", "-i", "/^Version:/s/$/+1/", "later/DEBIAN/control")
    host.run("dpkg-deb", "-Znone", "--build", "later")
    return "later.deb"
