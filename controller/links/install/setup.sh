# shellcheck shell=sh disable=SC2154
# Runs on the host for 'rrun install' and 'rrun uninstall', with the path of an agent as $1. rrun
# adds a call of install_user, install_system, uninstall_user or uninstall_system, and first sets
# config, unit and, to install, listen, port, level, identity, users and apparmor.
# Lines for the user go to stdout.

agent=$1
PATH=$PATH:/usr/sbin:/sbin
# Several hosts may share the home folder. An agent started over SSH finds the socket there.
runners=${XDG_DATA_HOME:-$HOME/.local/share}/rrun/runner
folder=$runners/$(uname -n)
units=${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user
new=new-$(uname -n)

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# commit PATH: PATH.$new takes its place, and a power cut leaves one or the other whole.
commit() {
    sync "$1.$new" && mv -f "$1.$new" "$1" && sync_name "$1"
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
    (umask 077 && printf '%s' "$3" >"$1.$new") && chmod "$2" "$1.$new" && commit "$1" && return
    fail "cannot write $1"
}

put_agent() {
    cp "$agent" "$1.$new" && chmod 755 "$1.$new" && commit "$1" && "$1" --version >/dev/null && return
    fail "cannot put a working agent at $1"
}

# edit PATH SED_SCRIPT
edit() {
    cp -p "$1" "$1.$new" && sed -i "$2" "$1.$new" && commit "$1" && return
    fail "cannot change $1"
}

# allow CONFIG LEVEL: a key that repeats adds to its list.
allow() {
    grep -Eiq "^[[:space:]]*allow[[:space:]]*=(.*[[:space:],])?$2([[:space:],]|\$)" "$1" ||
        edit "$1" "/^[^#;=]*\\[ *[Aa][Gg][Ee][Nn][Tt] *]/a allow = $2"
}

# An existing config is the admin's. Only its port is changed, and a level that was asked for added.
put_config() {
    [ -s "$1" ] || put "$1" 644 "$(printf '%s' "$config" | sed "s/^listen = .*/listen = $listen:0/")
"
    key='[[:space:]]*[Ll][Ii][Ss][Tt][Ee][Nn][[:space:]]*=[[:space:]]*' address='\[[^]]*]\|[0-9.]*'
    edit "$1" "s/^\\($key\\($address\\)\\)\\(:[0-9]*\\)\\?\\([[:space:]].*\\)\\?\$/\\1:$port\\4/"
    [ -z "$level" ] || allow "$1" "$level"
}

# Whether the config holds nothing but what this script writes.
is_unedited() {
    own='/^listen = \(0.0.0.0\|\[::]\):[0-9]*$/d
        /^allow = \(full\|landlock\|no-namespaces\|off\)$/d'
    [ "$(sed "$own" "$1")" = "$(printf '%s' "$config" | sed "$own")" ]
}

# start CONFIG COMMAND...: the command sets `why` if it fails. A daemon that can have no full
# sandbox starts only if it allows another. Each test must still ask for that one.
start() {
    file=$1
    shift
    "$@" && return
    case $why in *"allow = landlock"*) ;; *) fail "$why" ;; esac
    is_unedited "$file" || fail "$why" "or install again with --sandbox landlock"
    allow "$file" landlock
    "$@" || fail "$why"
    echo "it can have no full sandbox, so its config now has 'allow = landlock'"
}

start_service() {
    began=$(date +%s)
    systemctl "$1" reset-failed rrun-agent 2>/dev/null
    systemctl "$1" daemon-reload && systemctl "$1" -q enable rrun-agent &&
        systemctl "$1" restart rrun-agent 2>/dev/null && return
    systemctl "$1" stop rrun-agent # or it would try again for ever
    why=$(
        journalctl "$1" -q -t rrun-agent --since "@$began" -o cat 2>&1
        printf '%s\n' "the service did not start" "'journalctl $1 -u rrun-agent' there has its log"
    )
    return 1
}

install_system() {
    [ -d /run/systemd/system ] || fail "the host does not run systemd" "leave --system out"
    case $agent in
    /usr/bin/* | /bin/*) ;; # its package has brought all the rest
    *)
        put_agent /usr/local/bin/rrun-agent
        remove_uploads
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
    start /etc/rrun/agent.conf start_service --system
    echo "it runs as the service rrun-agent, with the config /etc/rrun/agent.conf"
}

# The packaged unit, less what only the system's manager can do. In a unit, %H is the host's name.
user_unit() {
    place=$(printf '%s' "$runners" | sed 's/%/%%/g')/%H
    case $program in
    "$agent") command="\"$agent\"" ;;
    # systemd starts no program with one of these in its path.
    *[\"\'\\\$]*) command="env ./rrun-agent" ;;
    *) command="\"$place/rrun-agent\"" ;;
    esac
    printf '%s' "$unit" | while IFS= read -r line; do
        case $line in
        User=* | *Group=* | *Groups=* | AmbientCapabilities=* | *Directory* | '#'*) ;;
        ConditionPathExists=*) printf '%s\n' "ConditionPathExists=$place/identity.pem" ;;
        ExecStart=*)
            printf '%s\n' "ExecStart=$command serve $options" "WorkingDirectory=$place" \
                SyslogIdentifier=rrun-agent
            ;;
        WantedBy=*) echo WantedBy=default.target ;;
        *) printf '%s\n' "$line" ;;
        esac
    done
}

start_user_service() {
    make_folder "$units"
    put "$units/rrun-agent.service" 644 "$(user_unit)
"
    start agent.conf start_service --user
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

detach() {
    : >ready
    # shellcheck disable=SC2086 # several words
    setsid "$program" serve $options >ready 2>log </dev/null &
    echo $! >pid
    until grep -q '^listening on' ready; do
        kill -0 $! 2>/dev/null || { why=$(echo "the agent did not start" && cat log) && return 1; }
        sleep 0.05
    done
}

start_detached() {
    start agent.conf detach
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

# A mount point stays, empty. An overlay's work folder has no permissions at all.
remove() {
    for path; do
        rm -rf "$path" 2>/dev/null && continue
        chmod -R u+rwX "$path" 2>/dev/null
        why=$(rm -rf "$path" 2>&1) || [ -z "$(find "$path" ! -type d 2>&1)" ] ||
            fail "cannot remove $path" "$why"
    done
}

remove_config() {
    if [ ! -e "$1" ] || is_unedited "$1"; then
        remove "$1"
    else
        echo "$1 was edited, so it stays"
    fi
}

remove_unit() {
    if [ ! -e "$1" ] || [ "$(cat "$1")" = "$(printf '%s' "$unit")" ]; then
        remove "$1"
    else
        echo "$1 is not as this rrun writes it, so it stays, disabled"
    fi
}

# A later login uploads the agent again, and one that is running does not need its file.
remove_uploads() {
    case $agent in
    */rrun/bin/rrun-agent-* | */rrun-[0-9]*/bin/rrun-agent-*)
        rm -f "${agent%/*}"/rrun-agent-*
        rmdir "${agent%/*}" "${agent%/*/*}" 2>/dev/null
        ;;
    esac
    return 0
}

uninstall_system() {
    if [ -e /etc/rrun/identity.pem ] || [ -e /etc/systemd/system/rrun-agent.service ]; then
        systemctl --system -q disable --now rrun-agent ||
            ! systemctl --system -q is-active rrun-agent || fail "cannot stop the service"
        remove /var/lib/rrun /run/rrun
        # The files of a package or of the tarball are not this script's.
        [ -e /usr/share/rrun ] || remove_config /etc/rrun/agent.conf
        [ -e /usr/local/share/rrun ] || [ ! -e /etc/systemd/system/rrun-agent.service ] ||
            remove /usr/local/bin/rrun-agent
        if [ -e /etc/apparmor.d/rrun-agent ] && ! command -v rrun-agent >/dev/null; then
            apparmor_parser --remove /etc/apparmor.d/rrun-agent 2>/dev/null
            remove /etc/apparmor.d/rrun-agent
        fi
        remove_unit /etc/systemd/system/rrun-agent.service
        remove /etc/rrun/identity.pem
        rmdir /etc/rrun 2>/dev/null
        systemctl --system daemon-reload
        echo "the service, its identity, its cache and its job records are gone; the user rrun stays"
    fi
    remove_uploads
}

stop_user_service() {
    [ -e "$units/rrun-agent.service" ] || return 0
    systemctl --user stop rrun-agent 2>/dev/null || ! systemctl --user -q is-active rrun-agent ||
        fail "cannot stop the service"
}

# One unit serves all hosts that share the home folder.
remove_user_service() {
    for other in "$runners"/*/identity.pem; do
        [ ! -e "$other" ] || return 0
    done
    [ -e "$units/rrun-agent.service" ] || return 0
    remove "$units/rrun-agent.service" "$units/default.target.wants/rrun-agent.service"
    systemctl --user daemon-reload 2>/dev/null
}

uninstall_user() {
    if [ -e "$folder/identity.pem" ]; then
        cd "$folder" || fail "cannot enter $folder"
        stop_user_service
        stop_detached
        remove state rrun-agent agent.sock ready log
        remove_config "$folder/agent.conf"
        remove identity.pem
        remove_user_service
        rmdir "$folder" "$runners" "${runners%/*}" 2>/dev/null
        echo "the daemon, its identity, its cache and its job records are gone"
    elif [ -e /etc/rrun/identity.pem ]; then
        fail "its daemon is the system's service" "repeat this with --system"
    fi
    remove_uploads
}
