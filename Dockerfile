# The dashboard; see docs/hosting.md. .ci/check-install runs these instructions without a container engine.
FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /opt/groundboard/source
COPY requirements.txt ./
RUN python -m venv /opt/groundboard/venv \
    && /opt/groundboard/venv/bin/pip install --quiet --requirement requirements.txt
COPY . ./
RUN /opt/groundboard/venv/bin/pip install --quiet . \
    && /opt/groundboard/venv/bin/pip check

RUN useradd --uid 10001 --create-home groundboard
USER 10001
WORKDIR /home/groundboard
# The store is named here, or it would lie beside the settings, which may be mounted read-only.
ENV PATH=/opt/groundboard/venv/bin:$PATH \
    GROUNDBOARD_DB=/home/groundboard/groundboard.duckdb \
    STREAMLIT_SERVER_HEADLESS=true

EXPOSE 8501
HEALTHCHECK --start-period=60s --timeout=10s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', 8501); \
c.request('GET', os.path.join('/', os.getenv('STREAMLIT_SERVER_BASE_URL_PATH', ''), '_stcore/health')); \
exit(c.getresponse().status != 200)"]
# No header is trusted by default: without sign-in and an allow-list, this exits 2.
CMD ["groundboard", "serve", "--host", "0.0.0.0", "--port", "8501"]
