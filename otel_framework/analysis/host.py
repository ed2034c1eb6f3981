"""How much of its host a process used while it ran steps."""

from msgspec import Struct

from otel_framework.snapshot.resources import Resources, Space


class HostUse(Struct, frozen=True):
    """The cores are means over the steps, and the rates are the whole node's, in bytes a second. None is unknown."""

    usable_cores: float
    process_cores: float | None
    workers_cores: float | None
    free_cores: float | None
    disk_read: float | None
    disk_write: float | None
    network_receive: float | None
    network_transmit: float | None
    working_folder: Space | None
    shared_memory: Space | None


def host_use(resources: Resources) -> HostUse | None:
    usage, node = resources.usage, resources.node
    if resources.cores is None:
        return None
    return HostUse(
        usable_cores=resources.cores.usable,
        process_cores=usage.cpu_s / usage.seconds if usage else None,
        workers_cores=usage.workers_cpu_s / usage.seconds if usage else None,
        free_cores=resources.free_cores,
        disk_read=node.disk_read,
        disk_write=node.disk_write,
        network_receive=node.network_receive,
        network_transmit=node.network_transmit,
        working_folder=node.working_folder,
        shared_memory=node.shared_memory,
    )
