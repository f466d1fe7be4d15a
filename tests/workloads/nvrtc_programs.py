"""Compiles programs with NVRTC through ctypes, and prints all that each compile gives.

Each argument is a JSON object that describes a program; see `run`. One line of JSON is printed for
each, with the result and the output of every getter.
"""

import ctypes
import hashlib
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

GETTERS = ("CUBIN", "LTOIR", "OptiXIR", "PTX", "ProgramLog", "TileIR", "NVVM")
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


def strings(texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def on_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def outputs_read(nvrtc, program, asked):
    outputs = {}
    for getter in GETTERS:
        if hasattr(nvrtc, f"nvrtcGet{getter}"):
            size = ctypes.c_size_t()
            codes = [getattr(nvrtc, f"nvrtcGet{getter}Size")(program, ctypes.byref(size))]
            # A byte more, which the getter must leave alone.
            buffer = ctypes.create_string_buffer(b"?" * size.value + b"!")
            codes.append(getattr(nvrtc, f"nvrtcGet{getter}")(program, buffer))
            is_text = getter in ("PTX", "ProgramLog")
            data = buffer.raw.decode() if is_text else hashlib.sha256(buffer.raw).hexdigest()
            outputs[getter] = [*codes, size.value, data]
    for expression in asked:
        name = ctypes.c_char_p()
        code = nvrtc.nvrtcGetLoweredName(program, expression.encode(), ctypes.byref(name))
        outputs[expression] = [code, name.value and name.value.decode()]
    if hasattr(nvrtc, "nvrtcGetPCHCreateStatus"):
        outputs["pch"] = nvrtc.nvrtcGetPCHCreateStatus(program)
    return outputs


def run(
    library,
    source,
    name="k.cu",
    options=(),
    headers=(),
    expressions=(),
    also_ask=(),
    temporary=False,
    callback=False,
    again=None,
    fork=False,
    scope=os.RTLD_LOCAL,
):
    nvrtc, program, headers = ctypes.CDLL(library, scope), ctypes.c_void_p(), dict(headers)
    if scope == os.RTLD_GLOBAL:
        nvrtc = ctypes.CDLL(library, handle=0)  # RTLD_DEFAULT
    folder = tempfile.mkdtemp(dir=".") if temporary else ""
    if temporary:
        name = os.path.abspath(os.path.join(folder, name))
        with open(name, "w") as file:
            file.write(source)
    given = len(headers), strings(headers.values()), strings(headers)
    create = nvrtc.nvrtcCreateProgram
    assert create(ctypes.byref(program), source.encode(), name and name.encode(), *given) == 0
    for expression in expressions:
        assert nvrtc.nvrtcAddNameExpression(program, expression.encode()) == 0
    cancel = CALLBACK(lambda *_: 1)
    if callback:
        assert nvrtc.nvrtcSetFlowCallback(program, cancel, None) == 0

    results = []
    for words in [options] + ([] if again is None else [again]):
        code = on_new_thread(nvrtc.nvrtcCompileProgram, program, len(words), strings(words))
        results.append({"code": code, **outputs_read(nvrtc, program, [*expressions, *also_ask])})
    text = json.dumps(results[0] if again is None else results)
    print(text.replace(os.path.basename(folder), "FOLDER") if temporary else text, flush=True)
    if fork and (child := os.fork()):
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    assert nvrtc.nvrtcDestroyProgram(ctypes.byref(program)) == 0


for argument in sys.argv[1:]:
    run(**json.loads(argument))
