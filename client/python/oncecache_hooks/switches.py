"""Environment variables that turn something on or off, read as base/switches.h reads them."""

import os

# An environment variable, so that Inductor's compile workers inherit it.
INSTALLED = "ONCECACHE_INSTALLED"


def is_on(name: str, default: bool = False) -> bool:
    value = os.environ.get(name)
    return default if not value else value.lower() not in ("0", "false", "no", "off")


def cache_is_disabled() -> bool:
    return is_on("ONCECACHE_DISABLE")


def adapters_are_wanted() -> bool:
    """True under `oncecache run` and `oncecache env`, and after oncecache.install()."""
    return (bool(os.environ.get("ONCECACHE_JOB")) or is_on(INSTALLED)) and not cache_is_disabled()
