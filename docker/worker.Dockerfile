# docker build -f docker/worker.Dockerfile -t jaxwatch-worker .
# The base needs Python 3.11 or newer with venv, git, and whatever the projects need to build. For GPUs it needs no
# CUDA: jax's wheels bring their own.
ARG BASE_IMAGE=python:3.11
FROM ${BASE_IMAGE}

COPY . /src
RUN git --version && /src/docker/install.sh
ENV PATH=/opt/jaxwatch/bin:${PATH} JAXWATCH_CACHE=/var/lib/jaxwatch/cache
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 10001
WORKDIR /var/lib/jaxwatch
ENTRYPOINT ["jaxwatch"]
CMD ["worker"]
