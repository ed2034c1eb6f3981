"""Which proxies apply to an endpoint."""

import ipaddress
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit


def proxies_for(url: str) -> dict[str, str]:
    """By scheme. There are none if `no_proxy` names the host, or has a range that holds it, which urllib ignores."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # the host or the entry is a name
            if ipaddress.ip_address(parts.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return {}
    return {} if urllib.request.proxy_bypass(parts.netloc) else proxies
