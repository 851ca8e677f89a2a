# shellcheck shell=sh disable=SC2154
# Runs on the host for 'rrun install', with the path of an agent as $1. rrun puts these before it:
# mode (user or system), listen, port, and the texts identity, config, unit, users and apparmor.
# Lines for the user go to stdout, and the last one is "done".

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# commit PATH: PATH.new takes its place, and a power cut leaves one or the other whole.
commit() {
    sync "$1.new" && mv -f "$1.new" "$1" && sync_name "$1"
}

# As with rrun's own files, a folder that cannot be synced is no fault.
sync_name() {
    sync "$(dirname "$1")" 2>/dev/null || :
}

make_folder() {
    [ -d "$1" ] || { make_folder "$(dirname "$1")" && mkdir -p "$1" && sync_name "$1"; }
}

# put PATH MODE TEXT
put() {
    (umask 077 && printf '%s' "$3" >"$1.new") && chmod "$2" "$1.new" && commit "$1" && return
    fail "cannot write $1"
}

put_agent() {
    cp "$agent" "$1.new" && chmod 755 "$1.new" && commit "$1" && "$1" --version >/dev/null && return
    fail "cannot put a working agent at $1"
}

# An existing config is the admin's, and only its port is changed.
put_config() {
    [ -e "$1" ] || put "$1" 644 "$(printf '%s' "$config" | sed "s/^listen = .*/listen = $listen:0/")
"
    cp -p "$1" "$1.new" && sed -i "s/^\\(listen *=.*\\):[0-9]*\$/\\1:$port/" "$1.new" &&
        commit "$1" && return
    fail "cannot change $1"
}

start_service() {
    began=$(date +%s)
    systemctl "$1" daemon-reload && systemctl "$1" -q enable rrun-agent &&
        systemctl "$1" restart rrun-agent 2>/dev/null && return
    systemctl "$1" stop rrun-agent # or it would try again for ever
    journalctl "$1" -q -t rrun-agent --since "@$began" -o cat >&2
    fail "the service did not start" "'journalctl $1 -u rrun-agent' there has its log"
}

install_system() {
    [ -d /run/systemd/system ] || fail "the host does not run systemd" "leave --system out"
    case $agent in
    /usr/bin/* | /bin/*) ;; # its package has brought all the rest
    *)
        put_agent /usr/local/bin/rrun-agent
        printf '%s' "$users" | systemd-sysusers - >/dev/null || fail "cannot add the user rrun"
        put /etc/systemd/system/rrun-agent.service 644 "$unit"
        if [ -e /etc/apparmor.d/abi/4.0 ]; then
            put /etc/apparmor.d/rrun-agent 644 "$apparmor"
            apparmor_parser -r /etc/apparmor.d/rrun-agent
        fi
        ;;
    esac
    make_folder /etc/rrun
    put_config /etc/rrun/agent.conf
    put /etc/rrun/identity.pem 600 "$identity"
    chown rrun /etc/rrun/identity.pem || fail "cannot give the identity to the user rrun"
    sync /etc/rrun/identity.pem
    start_service --system
    echo "it runs as the service rrun-agent, with the config /etc/rrun/agent.conf"
}

# The packaged unit, less what only the system's manager can do.
start_user_service() {
    units=${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user
    make_folder "$units"
    put "$units/rrun-agent.service" 644 "$(printf '%s' "$unit" | sed -E "
        /^(User=|Group=|SupplementaryGroups=|AmbientCapabilities=|(State|Runtime)Directory|#)/d
        s|^(ConditionPathExists)=.*|\\1=$folder/identity.pem|
        s|^ExecStart=.*|ExecStart=\"$program\" serve $options\\nWorkingDirectory=$folder|
        s|$folder|$runners/%H|g
        s|^WantedBy=.*|WantedBy=default.target|")
"
    start_service --user
    echo "it runs as your user service rrun-agent, with the config $folder/agent.conf"
}

is_running() {
    [ -s pid ] && [ "$(readlink "/proc/$(cat pid)/cwd")" = "$(pwd -P)" ] &&
        grep -qa rrun-agent "/proc/$(cat pid)/cmdline"
}

# It lets its running tests finish.
stop_detached() {
    is_running && kill "$(cat pid)"
    while is_running; do sleep 0.05; done
    rm -f pid
}

start_detached() {
    : >ready
    # shellcheck disable=SC2086 # several words
    setsid "$program" serve $options >ready 2>log </dev/null &
    echo $! >pid
    until grep -q '^listening on' ready; do
        kill -0 $! 2>/dev/null || fail "the agent did not start" "$(cat log)"
        sleep 0.05
    done
    echo "it runs as process $!, with the config $folder/agent.conf"
    echo "it will not start again after a reboot; --system installs a service that does"
}

# Without lingering, a user's services end with the last login. Without polkit, only root can
# switch it on.
lingers() {
    [ "$(loginctl show-user --property=Linger "$(id -un)")" = Linger=yes ] ||
        loginctl --no-ask-password enable-linger "$(id -un)"
} 2>/dev/null

install_user() {
    # Several hosts may share the home folder. An agent started over SSH finds the socket there.
    runners=${XDG_DATA_HOME:-$HOME/.local/share}/rrun/runner
    folder=$runners/$(uname -n)
    options="--identity identity.pem --config agent.conf --state state --socket agent.sock"
    (umask 077 && make_folder "$folder")
    cd "$folder" || fail "cannot make $folder"
    # An installed agent may have an AppArmor profile, which a copy would lack.
    case $agent in
    /usr/*) program=$agent ;;
    *) program=$folder/rrun-agent && put_agent "$program" ;;
    esac
    put_config agent.conf
    put identity.pem 600 "$identity"
    stop_detached
    if ! systemctl --user show-environment >/dev/null 2>&1; then
        start_detached
    elif lingers; then
        start_user_service
    else
        start_detached
        echo "for a user service, run 'sudo loginctl enable-linger $(id -un)' there and install again"
    fi
}

agent=$1
PATH=$PATH:/usr/sbin:/sbin
# Its stdin is this script, which does not end.
{
    if [ "$mode" = system ]; then install_system; else install_user; fi && echo "done"
    exit
} </dev/null
