# The service, PostgreSQL and a worker. See docs/howto/run-a-fleet.md for the first start.
name: jaxwatch

x-config: &config
  type: bind
  source: ${JAXWATCH_CONFIG:-..} # the folder with matrix.yaml
  target: /etc/jaxwatch
  read_only: true

services:
  database:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: jaxwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, jaxwatch]
      interval: 2s
      retries: 30
    volumes: [database:/var/lib/postgresql/data]
    networks: [store]
    restart: unless-stopped

  service:
    build:
      context: ..
      dockerfile: docker/service.Dockerfile
    environment:
      JAXWATCH_DATABASE_URL: postgresql://jaxwatch@database/jaxwatch
      PGPASSWORD: ${POSTGRES_PASSWORD}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [*config]
    networks: [store, default]
    depends_on:
      database: {condition: service_healthy}
    restart: unless-stopped

  # Tests run here, so it is not on the database's network.
  worker:
    build:
      context: ..
      dockerfile: docker/worker.Dockerfile
    environment:
      JAXWATCH_SERVER: http://service:8000
      JAXWATCH_TOKEN: ${JAXWATCH_TOKEN:-}
    volumes: [*config, worker:/var/lib/jaxwatch]
    depends_on: [service]
    stop_grace_period: 1h
    restart: unless-stopped

networks:
  store: {internal: true}

volumes:
  database:
  worker:
