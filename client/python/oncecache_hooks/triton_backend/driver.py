"""Triton looks here for a backend's driver."""

from importlib import import_module

from . import idle_subclass

Driver = idle_subclass(import_module("triton.backends.driver").DriverBase, "is_active")
