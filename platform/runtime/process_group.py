"""Connecting training workers. Ray Train's own rendezvous listens on every network interface."""

import os
import socket
import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero

from cmbforge.platform.runtime.resources import is_private
from cmbforge.platform.runtime.watchdog import FOLDER_VARIABLE

if TYPE_CHECKING:
    import torch


def join_process_group(device: torch.device) -> None:
    """Connect over the interface that Ray uses, which in a private Ray is loopback."""
    from torch.distributed import FileStore, TCPStore, init_process_group  # type: ignore[attr-defined]

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    host = ray.util.get_node_ip_address()
    interface = _interface_of(host)
    store: FileStore | TCPStore
    if is_private():
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = interface or "lo"
        # A file, since torch's TCP store asks the name server about even a loopback address.
        folder = os.getenv(FOLDER_VARIABLE, tempfile.gettempdir())
        path = Path(folder, f"rendezvous-{uuid.uuid4().hex}")
        store = FileStore(broadcast_from_rank_zero(str(path)), size)
    else:
        if interface:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family) if rank == 0 else None
        host, port = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else None)
        descriptor = listener.detach() if listener else None
        store = TCPStore(host, port, size, rank == 0, master_listen_fd=descriptor)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    init_process_group(backend, store=store, rank=rank, world_size=size)


def _interface_of(host: str) -> str | None:
    """Left alone, Gloo uses whatever the machine's name resolves to."""
    host = "127.0.0.1" if host.startswith("127.") else host
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            return str(name)
    return None
