"""Copies of compile options under which XLA dumps to another folder, or not at all."""

import copy
from typing import Any

# Any of these makes XLA dump, on the console if it has no folder. The values turn them off.
SWITCHES = {
    "xla_dump_hlo_as_text": False,
    "xla_dump_hlo_as_proto": False,
    "xla_dump_hlo_as_dot": False,
    "xla_dump_hlo_as_html": False,
    "xla_dump_fusion_visualization": False,
    "xla_dump_hlo_module_re": "",
    "xla_dump_hlo_pass_re": "",
}
# All of these are needed: any one alone leaves some dump on, or moves it to the console.
_SILENCE = SWITCHES | {
    "xla_dump_to": "",
    "xla_enable_dumping": False,
    "xla_dump_hlo_module_re": "$no module",
}


def silenced(options: Any) -> Any:
    options = copy.deepcopy(options)
    options.env_option_overrides = [
        (name, value) for name, value in options.env_option_overrides if "dump" not in name
    ]
    for name, value in _SILENCE.items():
        setattr(options.executable_build_options.debug_options, name, value)
    return options


def redirected(options: Any, folder: str) -> Any:
    options = copy.deepcopy(options)
    options.env_option_overrides = [
        (name, folder if name == "xla_dump_to" else value)
        for name, value in options.env_option_overrides
    ]
    debug = options.executable_build_options.debug_options
    if debug.xla_dump_to:
        debug.xla_dump_to = folder
    return options
