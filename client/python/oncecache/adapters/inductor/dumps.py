"""A graph's IRs, for `run --keep-ir`, and the dumps of TORCH_COMPILE_DEBUG.

Inductor hands each stage of a compile to `V.debug`, an object that lasts for one graph. With
`trace.enabled` that object writes the stages to a folder of its own, one for each process.

The IRs are taken from those calls, in memory, and no setting of torch's is changed for them.

The dumps are left where torch writes them until the result is published. A lease can end in the
middle of a compile, and its folder with it, so torch must not write there. The files then move to
the lease's folder, which is the same for all ranks, and torch's folder becomes a link to it. A
compile that fails or is not stored keeps its files in torch's folder.

A surprise here costs an IR or a dump, and never the compile.
"""

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..._messages import describe, say_once
from ...entry import Draft
from ...key import Dump, Key
from ..values import PLAIN
from .narrowing import Keys
from .scope import Scope

_LABEL = "inductor"
# The settings under `trace` that say where files go.
_PLACES = ("debug_dir", "log_url_for_graph_xform")
# These name the program's files and lines, which would differ between two equal graphs.
_SOURCE_COMMENT = re.compile(r"^ *#.*\n", re.M)


def added_to(keys: Keys) -> Keys:
    """The keys of a graph, with what is to be dumped or kept."""
    config = sys.modules["torch._inductor.config"]
    dumps = {}
    if config.trace.enabled:
        root = config.trace.debug_dir or sys.modules["torch._dynamo.config"].debug_dir_root
        dumps[_LABEL] = Dump(_describe_trace(config), os.path.join(root, "torchinductor"))
    return dataclasses.replace(keys, dumps=dumps, offers_ir=True)


def _describe_trace(config: Any) -> str:
    names = (name.removeprefix("trace.") for name in config._config if name.startswith("trace."))
    values = {name: getattr(config.trace, name) for name in sorted(names) if name not in _PLACES}
    return ", ".join(
        f"{name}={value}" for name, value in values.items() if value and type(value) in PLAIN
    )


# ---- IRs ----


def record_irs(current: Scope) -> None:
    """Has the compile that follows fill `current.irs`, if its key keeps them."""
    if not (current.key and current.key.keeps_ir):
        return
    with _tolerated():
        debug = _debug()
        for call, name, to_text in (
            ("fx_graph", "fx_graph_readable.py", _graph_text),
            ("fx_graph_transformed", "fx_graph_transformed.py", _graph_text),
            ("ir_pre_fusion", "ir_pre_fusion.txt", _nodes_text),
            ("ir_post_fusion", "ir_post_fusion.txt", _nodes_text),
        ):
            texts = current.irs.setdefault(name, [])
            setattr(debug, call, functools.partial(_record, getattr(debug, call), texts, to_text))


def record_output_code(current: Scope, compiled_graph: Any) -> None:
    if current.irs:
        with _tolerated():
            current.irs["output_code.py"] = [str(compiled_graph.source_code)]


def _record(
    original: Callable[..., Any],
    texts: list[str],
    to_text: Callable[[Any], str],
    *arguments: Any,
    **keywords: Any,
) -> Any:
    # A graph with subgraphs passes through a stage once for each.
    with _tolerated():
        texts.append(to_text(arguments[0]))
    return original(*arguments, **keywords)


def _graph_text(gm: Any) -> str:
    text = gm.print_readable(print_output=False, include_stride=True, include_device=True)
    return re.sub(r"\n\s*\n", "\n", _SOURCE_COMMENT.sub("", text))


def _nodes_text(nodes: Iterable[Any]) -> str:
    with contextlib.ExitStack() as restore:
        # On a GPU, torch would generate each node's Triton code only to print it. That can add
        # guards, and so change the result.
        for node in _with_inner_nodes(nodes):
            vars(node)["_debug_str_for_device"] = list
            restore.callback(vars(node).pop, "_debug_str_for_device", None)
        return "".join(f"{node.debug_str()}\n\n" for node in nodes)


def _with_inner_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        yield from _with_inner_nodes(getattr(node, "snodes", None) or ())


# ---- Dumps ----


def attach_all(current: Scope, keys: Keys, draft: Draft, *, has_lease: bool) -> tuple[Key, Draft]:
    """What to publish: the widest of `keys`, and the draft with its IRs and dumps."""
    key = keys.widest()
    attachments = {
        name: "\n".join(texts).encode(errors="replace")
        for name, texts in current.irs.items()
        if texts
    }
    with _tolerated():
        if key.dumps and not has_lease:
            attachments |= _read_all(Path(_debug()._path))
            key = _without_lease(keys)
        elif key.dumps and current.lease and (folder := current.lease.dump_folder(_LABEL)):
            for path in list(Path(_debug()._path).iterdir()):
                shutil.move(path, folder)
    return key, dataclasses.replace(draft, attachments=attachments)


def _without_lease(keys: Keys) -> Key:
    """The same key, with the library's fields for dumps given as ordinary ones.

    The library publishes a key with dumps only under a lease, as only then does it attach them. But
    a further variant gets no lease, and nor does a result that turns out to need a narrower key.
    """
    return dataclasses.replace(
        keys,
        fields={**keys.fields, f"dump.{_LABEL}": keys.dumps[_LABEL].what, "keep_ir": "1"},
        descriptions={**keys.descriptions, "keep_ir": "--keep-ir"},
        dumps={},
        offers_ir=False,
    ).widest()


def _read_all(folder: Path) -> dict[str, bytes]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {f"{_LABEL}/{path.relative_to(folder)}": path.read_bytes() for path in files}


def tidy_afterwards(current: Scope, keys: Keys) -> None:
    """Call this before the lease is taken, so that the tidying comes after the lease's end."""
    if keys.dumps:
        current.cleanup.callback(_tidy, current)


def _tidy(current: Scope) -> None:
    """Torch is about to log its folder's path, which must not lead to an empty folder."""
    with _tolerated():
        debug = _debug()
        own = Path(debug._path)
        # If --verify has found the same code, the hit's entry has these dumps already.
        if any(own.iterdir()) and not current.equals_hit:
            return
        shutil.rmtree(own)
        debug._path = None
        if current.lease and current.keys and (moved := _folder_of(current.keys.widest())):
            debug._path = str(moved)
            own.symlink_to(os.path.relpath(moved.resolve(), own.parent.resolve()))


def _folder_of(key: Key) -> Path | None:
    parent = Path(key.dumps[_LABEL].folder).absolute()
    found = (path for end in ("", ".failed") for path in parent.glob(f"*-{key.hex[:12]}{end}"))
    return next(found, None)


def _debug() -> Any:
    return sys.modules["torch._inductor.virtualized"].V.debug


@contextlib.contextmanager
def _tolerated() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say_once("inductor.dumps", f"an IR or a dump of Inductor's is not kept: {describe(error)}")
