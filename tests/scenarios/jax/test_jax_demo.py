"""The demo runs, and what it counts is right. Its times are not judged here."""

import re
import sys

import pytest

from harness import ROOT

pytestmark = [pytest.mark.jax, pytest.mark.slow]


def test_the_demo_counts_compiles_and_dump_writes(host, plain_build):
    demo = [sys.executable, ROOT / "tests" / "bench" / "demo.py", "--build", plain_build.folder]
    out = host.run(*demo, "--workers=2", "--rounds=1", env={"TMPDIR": host.folder}).stdout

    def row(label):
        return list(map(int, re.search(rf"^{label} +([\d ]+)$", out, re.MULTILINE)[1].split()))

    programs = int(re.search(r"a worker compiles (\d+) programs", out)[1])
    their_cold, our_cold, their_warm, our_warm = row("compiles")
    assert their_cold >= our_cold == programs > 0
    assert their_warm == our_warm == 0
    their_cold, our_cold, _, our_warm = row("dump writes")
    assert their_cold >= our_cold > programs
    assert our_warm == 0
    assert len(re.findall(r": \d\.\d\d \(rounds: [\d.]+ to [\d.]+; target: ", out)) == 3
