"""Compiles as vLLM does: Dynamo's backend calls standalone_compile(), and keeps the artifact."""

import torch
import torch._inductor.compile_fx


def compile_for(function, *inputs, aot=True, dynamic_shapes="from_graph", patches=None, **options):
    """Returns the artifact, and the inputs that Dynamo has given to the graph."""
    made = []

    def backend(graph, examples):
        settings = {"options": {"config_patches": patches or {}}, "aot": aot}
        made.append(
            torch._inductor.standalone_compile(
                graph, examples, dynamic_shapes=dynamic_shapes, **settings
            )
        )
        return lambda *arguments: made.append(arguments) or made[0](*arguments)

    torch.compile(function, backend=backend, fullgraph=True, **options)(*inputs)
    return made


def load(path):
    return torch._inductor.CompiledArtifact.load(path=path)
