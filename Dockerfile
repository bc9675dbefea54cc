# Any image with Python 3.11 or later, its venv module and CA certificates. Add a digest to pin it.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY proxy proxy
# Both secrets are optional, and neither is kept: a pip.conf for a private index, and the CA that its `cert` names.
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    python3 -m venv /opt/runbrake \
    && /opt/runbrake/bin/pip install --no-cache-dir --disable-pip-version-check --constraint constraints.txt \
        '.[aws,azure,google,otel]' \
    && /opt/runbrake/bin/pip uninstall --yes pip setuptools
# botocore describes every AWS service, in 29 MB. A credential comes from one of these few.
RUN find /opt/runbrake/lib/*/site-packages/botocore/data -mindepth 1 -maxdepth 1 -type d \
    ! -name sts ! -name sso ! -name sso-oidc ! -name signin -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/runbrake /opt/runbrake
ENV PATH=/opt/runbrake/bin:/usr/local/bin:/usr/bin:/bin XDG_STATE_HOME=/var/lib
# The import compiles the standard library's share of the start-up, which a read-only root could not keep.
RUN python3 -c "import runbrake.cli.main, runbrake.cli.serve, runbrake.store.redis.urls" \
    && install -d -o 10410 -g 0 -m 770 /var/lib/runbrake
# A number, so that Kubernetes can check runAsNonRoot. It writes only to /var/lib/runbrake and /tmp.
USER 10410:10410
EXPOSE 4100 4101
ENTRYPOINT ["runbrake"]
CMD ["serve"]
