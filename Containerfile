# The Homing Pigeon appliance, for amd64 and arm64. `make image` builds it; docs/appliance.md says how to run it.
ARG BASE_IMAGE=debian:bookworm-slim

# What the runner and its jobs share. Jobs see /usr, so they can use any tool that is installed here.
# The sandbox needs a recent bubblewrap, which Debian 12 has in its security suite.
FROM ${BASE_IMAGE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git nano python3 python3-pip python3-venv tini \
    && DEBIAN_FRONTEND=noninteractive apt-get satisfy --yes --no-install-recommends 'bubblewrap (>= 0.11)' \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 pigeon \
    && useradd --uid 10001 --gid 10001 --no-log-init --no-create-home --home-dir /var/lib/pigeon pigeon \
    && install -d -m 700 -o pigeon -g pigeon /var/lib/pigeon /etc/pigeon \
    && find /usr -type f -perm /6000 -exec chmod a-s {} +

FROM system AS libraries
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PIP_ROOT_USER_ACTION=ignore
COPY appliance/image/requirements.txt appliance/image/build-requirements.txt /pins/
RUN python3 -m venv --without-pip /opt/pigeon \
    && pip --python /opt/pigeon/bin/python install --require-hashes -r /pins/requirements.txt \
    && pip install --require-hashes --no-compile --target /build-tools -r /pins/build-requirements.txt

# The runner has a stage of its own, so that a new version changes one small layer. The wheel is built without provision/.
FROM libraries AS runner
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY profiles profiles
COPY appliance/homing_pigeon appliance/homing_pigeon
RUN PYTHONPATH=/build-tools python3 -m hatchling build --target wheel \
    && pip --python /opt/pigeon/bin/python install --no-deps --no-index --root /layer dist/*.whl \
    && rm /layer/opt/pigeon/bin/pigeon-deploy
COPY appliance/image/as-pigeon appliance/image/entrypoint appliance/image/pigeon /layer/usr/local/bin/
RUN chmod 755 /layer/usr/local/bin/*

FROM system
# Debian packages for jobs alone. `--build-arg TOOLS=` leaves them out.
ARG TOOLS="gcc libc6-dev make nodejs npm jq ripgrep patch unzip openssh-client"
RUN [ -z "$TOOLS" ] || { apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $TOOLS \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && find /usr -type f -perm /6000 -exec chmod a-s {} +; }
COPY --from=libraries /opt/pigeon /opt/pigeon
COPY --from=runner /layer /
ARG VERSION REVISION
LABEL org.opencontainers.image.title="Homing Pigeon" \
      org.opencontainers.image.description="Runs an assistant's signed jobs in a sandbox on a machine that you control." \
      org.opencontainers.image.licenses="MIT" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
ENV LANG=C.UTF-8 \
    EDITOR=nano \
    PIGEON_DEFAULT_PROFILE=hosted \
    PIGEON_BASE_DIR=/var/lib/pigeon \
    PIGEON_CONFIG=/etc/pigeon/config.json \
    HOMING_PIGEON_GATEWAY_STATE=/var/lib/pigeon/gateway
USER 10001:10001
VOLUME /var/lib/pigeon
HEALTHCHECK --interval=60s --timeout=30s --start-period=60s CMD ["pigeon", "health"]
ENTRYPOINT ["/usr/local/bin/entrypoint"]
CMD ["pigeon", "run"]
