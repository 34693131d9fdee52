"""Launcher for the dashboard's Streamlit server with the bundled settings."""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from groundboard.cli.options import CommonOptions
from groundboard.model.access import PROXY_HEADER_VARIABLE
from groundboard.model.errors import SettingsError
from groundboard.model.formatting import format_list
from groundboard.model.installation import get_bundled_path
from groundboard.model.network import is_loopback
from groundboard.model.settings import Settings, load_settings

_REQUIRED_AUTH_KEYS = ("redirect_uri", "cookie_secret", "client_id", "client_secret", "server_metadata_url")
_MULTI_TENANT_URL = re.compile(r"//login\.microsoftonline\.\w+/(common|organizations)/", re.IGNORECASE)


def launch_dashboard(
    common: CommonOptions, *, host: str, port: int | None, proxy_header: str | None = None
) -> None:
    settings = load_settings(common.config)
    proxy_header = (proxy_header or os.environ.get(PROXY_HEADER_VARIABLE) or "").strip()
    options = tomllib.loads(get_bundled_path(".streamlit/config.toml").read_text(encoding="utf-8"))
    options["server"] |= {"address": host} | ({"port": port} if port else {})
    if not _validate_sign_in(settings, host, proxy_header):
        # Without a host allow-list, any web page could reach the dashboard by DNS rebinding.
        options["server"]["allowedHosts"] = list(dict.fromkeys([host, "localhost", "127.0.0.1"]))
    environment = {
        "GROUNDBOARD_DB": settings.resolve_store_path(common.db),
        "GROUNDBOARD_CONFIG": common.config,
        "GROUNDBOARD_SUITE": common.suite,
        PROXY_HEADER_VARIABLE: proxy_header,
    }
    os.environ.update({name: str(value) for name, value in environment.items() if value})
    command = [
        sys.executable,
        "-m",
        "groundboard_dashboard",
        "run",
        str(_find_dashboard_script()),
        *_build_flags(options),
    ]
    sys.stdout.flush()
    if common.json:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if os.name == "nt":
        # On Windows, exec starts a new process and returns the console to the shell.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _validate_sign_in(settings: Settings, host: str, proxy_header: str) -> bool:
    """Return whether sign-in is configured.

    Raise SettingsError if `host` is not loopback and there is no sign-in, or if there is sign-in and
    the allow-list is empty.
    """
    has_sign_in = bool(proxy_header) or _has_openid_connect()
    if not has_sign_in and not is_loopback(host):
        raise SettingsError(
            f"On {host} anyone who can reach this machine could read your data and spend your quota. "
            "Set up OpenID Connect under [auth] in .streamlit/secrets.toml, or declare an authenticating "
            "proxy with --proxy-header."
        )
    if has_sign_in and not (settings.access.viewers or settings.access.editors):
        raise SettingsError(
            "Sign-in is set up, but nobody is allowed in. List `viewers` and `editors` under [access] in "
            "groundboard.toml."
        )
    return has_sign_in


def _has_openid_connect() -> bool:
    auth = None
    for file in (directory / ".streamlit" / "secrets.toml" for directory in (Path.home(), Path.cwd())):
        try:
            auth = tomllib.loads(file.read_text(encoding="utf-8")).get("auth", auth)
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise SettingsError(f"Cannot read {file}: {error}") from None
    if auth is None:
        return False
    auth_table = auth if isinstance(auth, dict) else {}
    if missing := [key for key in _REQUIRED_AUTH_KEYS if not auth_table.get(key)]:
        raise SettingsError(f"[auth] in .streamlit/secrets.toml lacks {format_list(missing)}.")
    if _MULTI_TENANT_URL.search(str(auth_table["server_metadata_url"])):
        raise SettingsError(
            "`server_metadata_url` lets in accounts of every Entra ID tenant, which can claim any address. "
            "Put your own tenant's ID in it."
        )
    return True


def _find_dashboard_script() -> Path:
    package = find_spec("groundboard_dashboard")
    if package is None or package.origin is None:
        raise SettingsError("The dashboard's files are missing. Install Groundboard again.")
    return Path(package.origin).with_name("app.py")


def _build_flags(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield `table` as flags, because Streamlit reads no config file from a package directory."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _build_flags(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            # The theme takes a list as JSON, the server as a repeated flag.
            values = [json.dumps(value)] if prefix.startswith("theme") else value
            yield from (f"--{prefix}{key}={item}" for item in values)
        else:
            yield f"--{prefix}{key}={value}"
