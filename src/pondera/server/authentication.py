"""The API key check."""

import hmac
import ipaddress
import re

from fastapi import HTTPException, Request
from fastapi.security.utils import get_authorization_scheme_param


def validate_api_key(api_key: str | None) -> None:
    """Reject a key that a client could not send in an `Authorization` header."""
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise ValueError("The API key must be non-empty printable ASCII without whitespace.")


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address. Names are not resolved."""
    address = _parse_address(host)
    return host == "localhost" if address is None else address.is_loopback


def authenticate_request(request: Request, api_key: str | None) -> None:
    """Raise 401 unless the request has the key or, with no key set, arrived on loopback.

    The second rule covers an app that another ASGI server binds to a public address.
    """
    if api_key is None:
        # A Unix socket or an in-process client has no IP address.
        address = _parse_address((request.scope.get("server") or [""])[0])
        is_allowed = address is None or address.is_loopback
        message = "This server has no API key, so it accepts requests on loopback addresses only."
    else:
        scheme, token = get_authorization_scheme_param(request.headers.get("Authorization"))
        is_allowed = scheme.lower() == "bearer" and hmac.compare_digest(
            token.encode(), api_key.encode()
        )
        message = "Missing or invalid API key. Send the header 'Authorization: Bearer KEY'."
    if not is_allowed:
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
