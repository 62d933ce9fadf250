"""Which addresses are this machine's own."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def unproxied(urls: Iterable[object]) -> dict[str, None]:
    """httpx's `mounts` that keep calls to this machine, and their secrets, from `HTTP_PROXY`."""
    hosts = {host_of(str(url)) for url in urls}
    return {
        f"all://[{host}]" if ":" in host else f"all://{host}": None
        for host in hosts
        if is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")
    }
