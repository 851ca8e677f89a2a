# shellcheck shell=sh disable=SC2154
# Runs on the host for 'rrun doctor --fix', with the path of its agent as $1. rrun puts two
# variables before it: failing, the first word of each check that is not in order, and apparmor, the
# packaged profile. It changes nothing, and prints commands for root with their reasons as comments.
# Each change is tried before it is made to last, so one that fails leaves nothing for the next boot.

agent=$(readlink -f "$1")
LC_ALL=C PATH=$PATH:/usr/sbin:/sbin
user=$(id -un 2>/dev/null)

# Little is wrong for root, so 'sudo rrun doctor --fix' is about the user who typed it.
if [ "$(id -u)" = 0 ] && [ "${SUDO_USER:-root}" != root ]; then
    user=$SUDO_USER failing="namespaces device"
    may_open() { sudo -n -u "$user" test -r "$1" -a -w "$1"; }
else
    may_open() { [ -r "$1" ] && [ -w "$1" ]; }
fi

fails() {
    case " $failing " in *" $1 "*) ;; *) return 1 ;; esac
}

has() {
    command -v "$1" >/dev/null
}

quoted() {
    printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"
}

setting_is() {
    [ "$(cat "/proc/sys/$1" 2>/dev/null)" = "$2" ]
}

# switch_on SETTING VALUE
switch_on() {
    setting_is "$1" 0 || return 0
    if grep -q '^[^ ]* /proc/sys [^ ]* ro' /proc/self/mounts; then
        echo "# $1 is 0, which cannot be changed from within a container."
        return
    fi
    echo "# $1 is 0. This gives user namespaces to every program of every user."
    echo "echo $2 >/proc/sys/$1"
    [ ! -d /etc/sysctl.d ] || echo "echo '$1 = $2' >/etc/sysctl.d/99-zz-rrun-${1#*/}.conf"
}

# A path as an AppArmor pattern that matches only itself.
literal() {
    for code in $(printf %s "$1" | od -An -v -to1); do
        letter=$(printf %b "\\0$code")
        case $letter in
        [A-Za-z0-9/._+-]) printf %s "$letter" ;;
        *) printf '\\%s' "$code" ;;
        esac
    done
}

# load_profile NAME PATTERN
load_profile() {
    file=/etc/apparmor.d/$1
    if [ -e "$file" ]; then
        echo "apparmor_parser --replace $file"
        return
    fi
    echo "cat >$file <<'END'"
    printf '%sprofile %s %s flags=%s' "${apparmor%%"profile rrun-agent "*}" "$1" "$2" \
        "${apparmor#*" flags="}" | grep -v -e '^#' -e '^$'
    echo END
    echo "apparmor_parser --replace $file || { rm $file; exit 1; }"
}

allow_by_apparmor() {
    setting_is kernel/apparmor_restrict_unprivileged_userns 1 || return 0
    if ! has apparmor_parser; then
        echo "# AppArmor restricts user namespaces, and there is no apparmor_parser here."
        return
    fi
    echo "# AppArmor gives user namespaces only to programs with a profile."
    case $agent in
    /usr/bin/rrun-agent | /usr/local/bin/rrun-agent)
        load_profile rrun-agent '/usr/{,local/}bin/rrun-agent'
        return
        ;;
    # Each build is uploaded under a name of its own, and 'rrun install' makes a copy.
    */bin/rrun-agent-*)
        runners=$(readlink -m "${XDG_DATA_HOME:-$HOME/.local/share}/rrun/runner")
        uploads=$(literal "${agent%/*}") copies=$(literal "$runners")
        pattern="/{${uploads#/}/rrun-agent-*,${copies#/}/*/rrun-agent}"
        ;;
    *) pattern=$(literal "$agent") ;;
    esac
    echo "# Whoever can put a program at this profile's path gains them."
    load_profile "rrun-agent-$(printf %s "$pattern" | cksum | cut -d' ' -f1)" "\"$pattern\""
}

open_fuse() {
    if [ ! -e /dev/fuse ]; then
        modprobe --dry-run --first-time fuse >/dev/null 2>&1 || return 0
        echo "# The FUSE module is not loaded."
        echo "modprobe fuse"
        [ ! -d /etc/modules-load.d ] || echo "echo fuse >/etc/modules-load.d/rrun-fuse.conf"
    elif ! may_open /dev/fuse; then
        echo "# /dev/fuse is closed. This opens it to every user, as distributions have it."
        echo "chmod 666 /dev/fuse"
        [ ! -d /etc/udev/rules.d ] ||
            echo "echo 'KERNEL==\"fuse\", MODE=\"0666\"' >/etc/udev/rules.d/99-rrun-fuse.rules"
    fi
}

# A node that not even its group may use is closed on purpose, and root's group opens far more.
groups_of_closed_nodes() {
    for node in /dev/dri/renderD* /dev/kfd /dev/nvidia[0-9]* /dev/nvidiactl /dev/nvidia-uvm; do
        [ ! -e "$node" ] || may_open "$node" ||
            stat -L -c '%A %g %G' "$node" | sed -n '/ UNKNOWN$/d; s/^....rw.... [1-9][0-9]* //p'
    done | sort -u
}

open_gpus() {
    if [ -e /dev/nvidiactl ] && [ ! -e /dev/nvidia-uvm ] && has nvidia-modprobe; then
        echo "# /dev/nvidia-uvm does not exist until something asks for it."
        echo "nvidia-modprobe -u -c=0"
    fi
    groups_of_closed_nodes | while read -r group; do
        echo "# A GPU is for the group $group, which counts from $user's next login."
        id -nG "$user" | tr ' ' '\n' | grep -qxF "$group" ||
            echo "gpasswd --add $(quoted "$user") $(quoted "$group")"
    done
}

if fails namespaces; then
    switch_on user/max_user_namespaces 15000
    switch_on kernel/unprivileged_userns_clone 1
    allow_by_apparmor
fi
open_fuse # no fault, as tests run without it, but more slowly
! fails device || open_gpus
