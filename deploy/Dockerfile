# The daemon alone. From the checkout: docker build --file deploy/Dockerfile --tag milkwatch-edge .
FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY edge edge
COPY training training
RUN python -m venv /opt/milkwatch \
    && /opt/milkwatch/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt .

FROM python:3.14-slim-trixie
RUN groupadd --gid 10001 milkwatch \
    && useradd --uid 10001 --gid 10001 --no-create-home milkwatch \
    && install --directory --owner 10001 --group 10001 --mode 750 /var/lib/milkwatch
COPY --from=build /opt/milkwatch /opt/milkwatch
ENV PATH=/opt/milkwatch/bin:$PATH
USER 10001:10001
VOLUME /var/lib/milkwatch
EXPOSE 9464
# http.client, since urllib would send the request to any proxy that Docker hands to the container.
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464, 5); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["milkwatch-edge"]
CMD ["run", "/etc/milkwatch/edge.toml"]
