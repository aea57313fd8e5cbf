# Any Linux image with python3 (3.11 or later) and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml constraints.txt LICENSE README.md ./
COPY src src
# pip compiles the bytecode now, which a read-only root would not allow later.
RUN python3 -m venv /opt/pyscheduler \
    && /opt/pyscheduler/bin/pip install --constraint constraints.txt .
# As PID 1, Python would lose a SIGTERM that came before its first line. A blocked signal is kept.
# It takes GNU env 8.31 or later; on other bases those few milliseconds stay uncovered.
RUN if env --block-signal=TERM true; then \
        sed -i '1s|^#!|#!/usr/bin/env -S --block-signal=TERM,INT |' /opt/pyscheduler/bin/pyscheduler; \
    fi

FROM ${BASE_IMAGE}
COPY --from=build /opt/pyscheduler /opt/pyscheduler
# OpenBLAS would start a thread for each of the node's cores, and the scheduler has no use for them.
ENV PATH=/opt/pyscheduler/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONUNBUFFERED=1 \
    OPENBLAS_NUM_THREADS=1
# By number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["pyscheduler"]
CMD ["run"]
