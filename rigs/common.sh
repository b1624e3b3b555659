# Sourced by each rig. A rig starts a real component in a temporary folder, runs its arguments, and stops it.
set -euo pipefail

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT]..." >&2; exit 2; }
rig=$(mktemp -d -t "jaxwatch-rig-XXXXXX")
chmod 755 "$rig"
daemons=()

before_stop() { :; }

stop_rig() {
  before_stop || true
  for ((index = ${#daemons[@]} - 1; index >= 0; index--)); do
    kill "${daemons[index]}" 2>/dev/null || true
    wait "${daemons[index]}" 2>/dev/null || true
  done
  findmnt -rn -o TARGET | { grep "^$rig/" || true; } | sort -r | xargs -r umount -l
  rm -rf "$rig"
}
trap stop_rig EXIT

# need FILE PACKAGE...: installs Debian packages unless FILE exists.
need() {
  [ -e "$1" ] && return
  shift
  (
    flock 9 # rigs may start side by side, and apt refuses to
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
  ) 9</etc/apt
}

# daemon NAME COMMAND...
daemon() {
  local name=$1
  shift
  "$@" >"$rig/$name.log" 2>&1 &
  daemons+=($!)
}

await() {
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  echo "The rig did not come up: $*" >&2
  tail -n 20 "$rig"/*.log >&2
  return 1
}

free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}
