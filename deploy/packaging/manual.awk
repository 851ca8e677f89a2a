# Turns the text of --help into a manual page. Takes the variables title and version.

BEGIN {
    if (title == "rrun-agent")
        summary = "run tests for rrun on this machine's GPUs"
}

function escape(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function add(line) {
    body = body line "\n"
}

function add_item(tag, text) {
    add(".TP\n" tag)
    if (text != "")
        add(escape(text))
    in_item = 1
}

function section(name) {
    if (name != current)
        add(".SH " name)
    current = name
    in_item = 0
}

/^Usage: / || (in_usage && /^ +rrun/) {
    sub(/^(Usage:)? +/, "")
    synopsis = synopsis escape($0) "\n.br\n"
    in_usage = 1
    section("DESCRIPTION")
    # A program without pages for its commands describes them one after another.
    if (title == "rrun-agent")
        add(".SS " escape($1 " " $2))
    next
}

{
    in_usage = 0
}

summary == "" {
    summary = tolower(substr($0, 1, 1)) substr($0, 2, length($0) - 2)
}

/^Examples:/ {
    section("EXAMPLES")
    next
}

current == "EXAMPLES" && /^  # / {
    add_item(escape(substr($0, 5) ":"), "")
    next
}

current == "EXAMPLES" && /^  / {
    add("\\fB" escape(substr($0, 3)) "\\fR")
    next
}

/^Commands/ {
    section("COMMANDS")
    next
}

/^Options:/ {
    section("OPTIONS")
    next
}

# The text after the list of commands is about a call that has none.
current == "COMMANDS" && /^[^ ]/ {
    section("RUNNING ONE PROGRAM")
}

current == "COMMANDS" && /^  [a-z]/ {
    name = $1
    sub(/^ +[^ ]+ +/, "")
    add_item(".BR " escape(title "-" name) " (1)", $0)
    next
}

/^  (-.,|   ) --/ {
    sub(/^ +/, "")
    gap = index($0 "  ", "  ")
    text = substr($0, gap)
    sub(/^ +/, "", text)
    add_item("\\fB" escape(substr($0, 1, gap - 1)) "\\fR", text)
    next
}

/^$/ {
    add(".PP")
    in_item = 0
    next
}

/^ / && !in_item {
    add(".nf\n" escape($0) "\n.fi")
    next
}

{
    sub(/^ +/, "")
    add(escape($0))
}

END {
    gsub(/\.PP\n\.S/, ".S", body)
    printf ".TH %s 1 \"\" \"%s\" \"User Commands\"\n.nh\n.ad l\n", toupper(title), version
    printf ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s%s", title, summary, synopsis, body
}
