"""oidc-provider-mock on loopback."""

from contextlib import contextmanager
from operator import attrgetter
from threading import Thread

from jinja2 import ChoiceLoader, DictLoader
from werkzeug.serving import make_server


@contextmanager
def run_openid_provider(monkeypatch):
    """Start the provider and yield its URL.

    The host is `localhost`, so that it shares no cookies with a dashboard on 127.0.0.1.
    """
    import oidc_provider_mock

    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    _restore_request_attributes(monkeypatch)
    app = oidc_provider_mock.app()
    # The default base template would fetch a stylesheet from the internet.
    base_template_loader = DictLoader({"_base.html": "{% block content %}{{ content }}{% endblock %}"})
    app.jinja_loader = ChoiceLoader([base_template_loader, app.jinja_loader])
    server = make_server("127.0.0.1", 0, app, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://localhost:{server.server_port}"
    finally:
        server.shutdown()


def _restore_request_attributes(monkeypatch):
    """oidc-provider-mock 0.4.8 reads attributes that Authlib 1.10 has only on `OAuth2Request.payload`."""
    from authlib.oauth2 import OAuth2Request

    for name in ("redirect_uri", "data", "scope"):
        if not hasattr(OAuth2Request, name):
            monkeypatch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
