# shellcheck shell=bash
# Functions for the guest's shell.

# Waits up to a minute for a command to succeed.
await() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || { echo "gave up waiting for: $*" && return 1; }
    sleep 0.1
  done
}

is_listening() { grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; }

# Runs a ping-pong or perftest program as server and as client.
next_port=20000
pair() {
  local port=$((next_port++)) server status=0
  timeout 200 "$@" -p "$port" &
  server=$!
  await is_listening "$port" && timeout 200 "$@" -p "$port" 127.0.0.1 || status=1
  ((status == 0)) || kill "$server"
  wait "$server" && return "$status"
}

# Runs a program with neither our provider nor our shim.
bare() { env -u LD_PRELOAD -u RDMAV_DRIVERS "$@"; }

as_nobody() { bare setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }

# The kernel counts each page that has been pinned, and each that has been let go.
pinned_pages() {
  echo >/proc/sys/vm/stat_refresh
  awk '/nr_foll_pin_acquired/ { n += $2 } /nr_foll_pin_released/ { n -= $2 } END { print n }' /proc/vmstat
}

has_pinned() { [ "$(pinned_pages)" = "$1" ]; }
