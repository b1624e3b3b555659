#!/bin/sh
# Installs jaxwatch from /src, at the locked versions and with these extras, and adds its user.
set -eu

python3 -m venv /opt/jaxwatch
/opt/jaxwatch/bin/pip install --quiet --no-cache-dir "$(grep '^uv==' /src/requirements.lock)"
/opt/jaxwatch/bin/uv pip install --quiet --no-cache --compile-bytecode --python /opt/jaxwatch/bin/python \
  --constraints /src/requirements.lock "/src${1:+[$1]}"
rm -rf /src
useradd --uid 10001 --create-home --home-dir /var/lib/jaxwatch jaxwatch
