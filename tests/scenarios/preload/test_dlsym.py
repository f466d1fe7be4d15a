"""dlsym() is interposed in every process of a job, and must not change for any other use."""

import re

import pytest

from harness import WORKLOADS
from tools import needs

pytestmark = needs("gcc")


@pytest.mark.parametrize("sanitizer", [None, "address", "thread"])
def test_dlsym_answers_as_without_run(host, daemon, sanitizer):
    flags = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-Wl,-z,now"]
    host.run("gcc", *flags, WORKLOADS / "dlsym_calls.c", "-o", "calls.so", "-ldl")
    checked = [f"-fsanitize={sanitizer}"] if sanitizer else []
    host.run("gcc", *checked, "./calls.so", "-o", "calls")
    plain = host.run("./calls").stdout
    assert plain.startswith("42 1 0\nmain: found, no error\nmain: absent, ./calls.so: undefined")
    assert host.cli("run", "--", "./calls").stdout == plain
    if not sanitizer:
        loader = re.search(r"/\S*ld-linux\S+", host.run("ldd", "./calls").stdout)[0]
        assert host.cli("run", "--", loader, "./calls").stdout == plain
