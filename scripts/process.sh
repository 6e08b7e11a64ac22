# shellcheck shell=bash
# Sourced by the scripts that start a server and have to stop it again.

# Turns signals into exits, so that the EXIT trap runs after the foreground command has ended.
exit_on_signals() {
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

# Stays below the ephemeral range, where an outgoing connection could take the port first.
free_port() {
  local port
  while true; do
    port=$((20000 + RANDOM % 12000))
    (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null || break
  done
  echo "$port"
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
