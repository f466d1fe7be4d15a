"""The torch.compile adapter, which replaces Inductor's and AOTAutograd's cache folders.

Inductor's remote cache interface cannot be used instead. It is not called when a compile fails, so
a lease that was taken there would never end. Torch also reads the local folder first, under keys
that do not cover the machine.

Each patching module here has an attach(), which is called when the module of torch that it patches
is imported. None imports torch.
"""
