"""Parse an endpoint URL into the routes to call, a redacted form to store, and a canonical form."""

import re
from typing import Literal, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from groundboard.model.hashing import hash_values

type ApiKind = Literal["azure", "openai"]

DEPLOYMENT_ROUTE = "/openai/deployments/{deployment}"
V1_ROUTE = "/openai/v1"
MODELS_ROUTE = "/models"
# Azure API Management can replace /openai with a custom prefix.
_GATEWAY_ROUTES = ("/deployments/{deployment}", "")

_DEFAULT_PORTS = {"http": 80, "https": 443}
_AZURE_HOST = re.compile(r"([\w-]+)\.(?:openai|cognitiveservices|services\.ai)\.(azure\.(?:com|us|cn))")
# Pairs of a pattern for the path's suffix and the route that it implies. The first match wins.
_SUFFIX_ROUTES: dict[ApiKind, list[tuple[str, str]]] = {
    "azure": [
        (r"/api/projects/.*", DEPLOYMENT_ROUTE),
        (r"/openai/v1(/.*)?", V1_ROUTE),
        (r"/openai(/deployments(/.*)?|/responses)?", DEPLOYMENT_ROUTE),
        (r"/deployments/[^/]+(/chat/completions)?", _GATEWAY_ROUTES[0]),
        (r"/models/chat/completions", MODELS_ROUTE),
        (r"/chat/completions", ""),
    ],
    "openai": [(r"/(chat/completions|responses)", "")],
}
_DEPLOYMENT_PATH = re.compile(r"/deployments/([^/?#\s]+)", re.I)
_REDACTED_PREFIX = "hidden-"


class EndpointAddress(NamedTuple):
    """An endpoint URL, split into its origin, path prefix and candidate routes."""

    origin: str
    prefix: str
    """The path without the operation. It may contain a token."""
    routes: tuple[str, ...]
    """The candidate paths between `prefix` and /chat/completions, most likely first."""

    @property
    def is_azure(self) -> bool:
        return bool(_AZURE_HOST.fullmatch(self.origin.partition("://")[2]))

    def find_secret_segments(self, api_key: str | None = None) -> set[str]:
        """Return the segments of `prefix` that look like a token or contain `api_key`."""
        return {
            segment
            for segment in self.prefix.split("/")
            if unquote(segment) != parse_deployment_name(self.prefix)
            and (
                _looks_like_token(unquote(segment))
                or (api_key and len(api_key) >= 8 and api_key in unquote(segment))
            )
        }

    def format_redacted(self, api_key: str | None = None) -> str:
        """Return the URL with each secret segment replaced by a short hash, so it is safe to store.

        The hash keeps two accounts on one host distinct.
        """
        secret_segments = self.find_secret_segments(api_key)
        segments = (
            f"{_REDACTED_PREFIX}{hash_values(segment) & 0xFFFFFFFF:08x}"
            if segment in secret_segments
            else segment
            for segment in self.prefix.split("/")
        )
        return self.origin + "/".join(segments)


def parse_http_url(url: str) -> SplitResult | None:
    """Return the parts of `url`, or None unless it is an http or https URL with a host and a valid port.

    An error message must not quote an invalid `url`: it may be an API key in the wrong variable.
    """
    try:
        parts = urlsplit(url.strip())
        return parts if parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


def parse_address(api: ApiKind, parts: SplitResult) -> EndpointAddress:
    """Strip a known operation suffix from the path, and list the routes that `api` may serve."""
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS[parts.scheme]}")
    path = prefix = parts.path.rstrip("/")
    is_azure = bool(_AZURE_HOST.fullmatch(host))
    if api == "azure" and is_azure and path == MODELS_ROUTE:
        path += "/chat/completions"
    routes = []
    for suffix_pattern, route in _SUFFIX_ROUTES[api]:
        if match := re.search(f"{suffix_pattern}$", path, re.I):
            prefix, routes = path[: match.start()], [route]
            break
    if api == "openai":
        routes = [""]
    elif is_azure:
        # An Azure resource also serves the deployments of /models on these two routes.
        routes = [V1_ROUTE, DEPLOYMENT_ROUTE] if V1_ROUTE in routes else [DEPLOYMENT_ROUTE, V1_ROUTE]
    else:
        routes += [DEPLOYMENT_ROUTE, V1_ROUTE, *_GATEWAY_ROUTES]
    return EndpointAddress(f"{parts.scheme}://{host}", prefix, tuple(dict.fromkeys(routes)))


def parse_deployment_name(url: str) -> str | None:
    match = _DEPLOYMENT_PATH.search(url)
    return unquote(match[1]) if match else None


def normalize_endpoint(api: ApiKind, endpoint: str, api_key: str | None = None) -> str:
    """Return one canonical, redacted URL for all URLs that are equivalent to `endpoint`.

    For example, an Azure resource has three host names.
    """
    try:
        address = parse_address(api, urlsplit(endpoint.strip()))
    except KeyError, ValueError:  # A stored endpoint is untrusted, and may be malformed.
        return endpoint
    if host_match := _AZURE_HOST.fullmatch(address.origin.removeprefix("https://")):
        address = address._replace(origin=f"https://{host_match[1]}.openai.{host_match[2]}")
    return address.format_redacted(api_key)


def has_redacted_segment(endpoint: str) -> bool:
    return bool(re.search(rf"/{_REDACTED_PREFIX}[0-9a-f]{{8}}(/|$)", endpoint))


def _looks_like_token(segment: str) -> bool:
    """Return whether `segment` looks random. A team or model name is short words and separators."""
    alphanumeric_runs = re.findall(r"[A-Za-z0-9]{10,}", segment)
    return len(segment) >= 12 and (
        any(len(run) >= 16 or not run.isalpha() for run in alphanumeric_runs)
        or len(re.findall(r"[a-z][A-Z]", segment)) >= 3
        or bool(re.search(r"token|secret|^(sk|tok|key)[-_]", segment, re.I))
    )
