# One image for the head and the workers.
#   docker build -t muzero .
#   docker build -t muzero:cuda --build-arg DEVICE=cuda .
ARG BASE=python:3.14-slim
FROM ${BASE}

# KubeRay's probes call wget. Box2D is built with SWIG and g++.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ swig wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --create-home --uid 1000 ray
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0

# `cuda` adds the compiler for search on a GPU. torch's usual wheels bring CUDA's libraries in either
# case: for a CPU image without them, set TORCH_OPTIONS to the --index-url of torch's CPU builds.
ARG DEVICE=cpu
ARG TORCH_OPTIONS=
WORKDIR /opt/muzero
COPY constraints.txt .
RUN case "$DEVICE" in cpu | cuda) ;; *) echo "DEVICE must be cpu or cuda" >&2 && exit 1 ;; esac \
    && pip install -c constraints.txt $TORCH_OPTIONS torch
COPY pyproject.toml README.md ./
COPY configs configs
COPY muzero muzero
RUN pip install -c constraints.txt ".[all,box2d$([ "$DEVICE" = cuda ] && echo ,cuda)]"

USER 1000
WORKDIR /home/ray
# Compile the search kernels now, so that no actor has to.
RUN python -c "import muzero.agents"
CMD ["muzero", "--help"]
