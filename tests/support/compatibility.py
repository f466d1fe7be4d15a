"""What the recorder of tests/fixtures and the tests of those fixtures agree on."""

from wire import content_of

NAMESPACE = "fixture"
SETTINGS = [f"namespace.{NAMESPACE}.publish=*", "store.max_size=8M"]

# One of several chunks, one of several frames, and an empty one.
ENTRIES = {
    "01" * 32: (content_of(1, 10_000), {"ir/a.txt": b"first", "ir/b.txt": content_of(2, 5000)}),
    "02" * 32: (b"frame" * 2_000_000, {"empty": b""}),
    "03" * 32: (b"", {}),
}


FLEET_KEY = "01" * 32


def describe_store(daemon):
    return [daemon.json("show", entry["key"]) for entry in daemon.json("ls")]
