"""Triton looks here for a backend's compiler."""

from importlib import import_module

from . import idle_subclass

Compiler = idle_subclass(import_module("triton.backends.compiler").BaseBackend, "supports_target")
