"""What a program is compiled for, beyond what JAX hashes: processor, cores and devices."""

from .. import machine
from .program import Program

_cores_at_start = 0


def record_cores() -> None:
    """XLA sizes its thread pool when the backend is created, and compiles for that pool."""
    global _cores_at_start
    _cores_at_start = machine.usable_cores()


def describe_target(program: Program) -> str:
    if program.on_cpu:
        return f"cpu: {machine.processor()}"
    kinds = {
        f"{device.device_kind} {getattr(device, 'compute_capability', '')}"
        for device in program.devices_in_order
    }
    return f"{program.backend.platform}: {', '.join(sorted(kinds))}"


def describe_cores(program: Program) -> str:
    if not program.on_cpu:
        return ""
    # The pool has at least one thread for each device.
    devices = program.backend.local_device_count()
    return f"usable {machine.usable_cores()}, at start {_cores_at_start}, local devices {devices}"


def describe_devices(program: Program) -> str:
    """The devices in order, each with its process. JAX's key may leave the order out."""
    if len(program.devices_in_order) == 1:
        return "one"
    return " ".join(f"{device.id}@{device.process_index}" for device in program.devices_in_order)
