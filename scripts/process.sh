# shellcheck shell=bash
# Sourced by the scripts that start a server and have to stop it again.

# Turns signals into exits, so that the EXIT trap runs after the foreground command has ended.
exit_on_signals() {
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

# Sets `ports` to so many different free ones. They lie below the ephemeral range, where an outgoing
# connection could take one first.
free_ports() {
  local port
  ports=()
  while ((${#ports[@]} < $1)); do
    port=$((20000 + RANDOM % 12000))
    [[ " ${ports[*]-} " == *" $port "* ]] || (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null || ports+=("$port")
  done
}

# wait_until PID SECONDS COMMAND... Fails as soon as the process is gone or the time is up.
wait_until() {
  local pid=$1 deadline=$((SECONDS + $2))
  shift 2
  until "$@"; do
    kill -0 "$pid" 2>/dev/null && ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

discard_server() {
  # A second Ctrl-C must not leave the server behind.
  trap '' INT TERM HUP
  if [[ -n $server ]]; then
    kill "-${STOP_SIGNAL:-KILL}" -- "-$server" 2>/dev/null || true
    wait "$server" 2>/dev/null || true
  fi
  rm -rf "$scratch"
}

# Sets `scratch` to a folder that is removed, and its server stopped, when this script ends.
make_scratch() {
  server='' scratch=$(mktemp -d "${TMPDIR:-/tmp}/dayroll-$1.XXXXXX")
  trap discard_server EXIT
  exit_on_signals
}

# In its own process group, so that Ctrl-C does not reach it and one kill also ends its children.
start_server() {
  set -m
  "$@" </dev/null >"$scratch/server.log" 2>&1 &
  server=$!
  set +m
}

# await_server COMMAND... Ends the script unless the command succeeds in time.
await_server() {
  wait_until "$server" 120 "$@" && return 0
  tail -n 30 "$scratch/server.log" >&2
  echo "${0##*/}: the server did not start; the end of its log is above" >&2
  exit 1
}
