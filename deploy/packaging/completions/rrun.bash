# shellcheck shell=bash
# Completes rrun from its own --help, so that it never falls behind the program.

_rrun() {
    local rrun=$1 word=$2 previous=$3 help commands command=() words='' argument=''
    commands=$("$rrun" --help | sed -n '/^Commands/,/^$/s/^  \([a-z][a-z-]*\) .*/\1/p')
    if ((COMP_CWORD > 1)) && grep -qxF -- "${COMP_WORDS[1]}" <<<"$commands"; then
        command=("${COMP_WORDS[1]}")
    fi
    help=$("$rrun" "${command[@]}" --help)
    if [[ $previous =~ ^--[a-z-]+$ ]]; then
        argument=$(sed -n "s/^  ... $previous \([a-z][^ ]*|[^ ]*\).*/\1/p" <<<"$help")
    fi

    if [[ $argument ]]; then
        words=${argument//|/ }
    elif [[ $word == -* ]]; then
        words=$(sed -n 's/^  ... \(--[a-z_-]*\).*/\1/p' <<<"$help")
    elif ((COMP_CWORD == 1)); then
        words=$commands
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -o bashdefault -F _rrun rrun
