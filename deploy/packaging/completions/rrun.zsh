#compdef rrun
# Completes rrun from its own --help, so that it never falls behind the program.

local rrun=${~words[1]} command choices
local -a names flags help
names=(${(f)"$($rrun --help | sed -n '/^Commands/,/^$/s/^  \([a-z][a-z-]*\)  */\1:/p')"})
(( CURRENT > 2 )) && [[ -n ${names[(r)${(b)words[2]}:*]} ]] && command=$words[2]
help=(${(f)"$($rrun $command --help)"})
if [[ $words[CURRENT-1] =~ '^--[a-z-]+$' ]]; then
    choices=$(print -rl -- $help | sed -n "s/^  ... $words[CURRENT-1] \([a-z][^ ]*|[^ ]*\).*/\1/p")
fi

if [[ -n $choices ]]; then
    compadd -- ${(s:|:)choices}
elif [[ $PREFIX == -* ]]; then
    flags=(${(f)"$(print -rl -- $help | sed -n 's/^  ... \(--[a-z_-]*\)\( [^ ]\+\)\? */\1:/p')"})
    _describe option flags
else
    (( CURRENT == 2 )) && _describe command names
    _files
fi
