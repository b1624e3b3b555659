# docker build -f docker/service.Dockerfile -t jaxwatch-service .
# The base needs Python 3.11 or newer, with venv.
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

COPY . /src
RUN /src/docker/install.sh "postgres,kubernetes"
ENV PATH=/opt/jaxwatch/bin:${PATH} JAXWATCH_HOME=/var/lib/jaxwatch
# A container's output goes to logs that many can read. Sign in with a token from `jaxwatch token create`.
ENV JAXWATCH_SIGN_IN_LINK=false

USER 10001
WORKDIR /etc/jaxwatch
EXPOSE 8000
ENTRYPOINT ["jaxwatch"]
CMD ["serve", "--host", "0.0.0.0", "--no-workers"]
