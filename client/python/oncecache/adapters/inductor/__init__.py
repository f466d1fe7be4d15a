"""The torch.compile adapter, which replaces Inductor's and AOTAutograd's cache folders.

There are three stages to share: AOTAutograd's result (autograd.py), Inductor's graph
(graph_cache.py), and the kernels (cpp.py and the Triton adapter). A stage is shared only if all
that shapes it is known to be torch's own code, or is in our key (keys.py). Otherwise it is
compiled, and the stages below it are still shared. Compiles that make a self-contained artifact,
as vLLM's do, have the same stages (artifacts.py).

Inductor's remote cache interface cannot be used instead. It is not called when a compile fails, so
a lease that was taken there would never end. Torch also reads the local folder first, under keys
that leave too much out.

Each patching module here has an attach(), which is called when the module of torch that it patches
is imported. None imports torch.
"""
