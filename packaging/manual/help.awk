# Reads the help that generate.sh collects, and then copies a template. A second program supplies
# print_commands(), whose output replaces the template's line @COMMANDS@.
#
# For the command c, from 1 to `commands`: name, summary, synopsis, description, examples, options.
# For its option o: long, short, placeholder, help, and choices, which is a list of words, "FILE",
# or "" where the value is free or absent.

function choices_of(row,    text) {
    if (placeholder[row] ~ /^FILE/)
        return "FILE"
    if (long[row] == "--arch")
        return networks
    text = placeholder[row]
    if (gsub(/\|/, " ", text))
        return text
    # As in "on a GPU: fp32 (default), tf32 or fp16", and "cpu (default), cuda or cuda:N".
    text = help[row]
    sub(/^.*: /, "", text)
    sub(/ \(default\)/, "", text)
    if (text !~ /^[a-z0-9]+(, [a-z0-9]+)* or [a-z0-9]+(:N)?$/)
        return ""
    sub(/ or [a-z]+:N$/, "", text)
    gsub(/,| or/, "", text)
    return text
}

function read_option(    row, columns, words, count, i) {
    row = c SUBSEP (++options[c])
    if (split($0, columns, /   */) != 3)
        fail("cannot read this option: " $0)
    help[row] = columns[3]
    count = split(columns[2], words, /,? /)
    for (i = 1; i <= count; i++) {
        if (words[i] ~ /^--/)
            long[row] = words[i]
        else if (words[i] ~ /^-/)
            short[row] = words[i]
        else
            placeholder[row] = words[i]
    }
}

function fail(message) {
    print "help.awk: " message | "cat >&2"
    exit 1
}

FNR == NR {
    if (/^@/) {
        part = $1
        c = number[$2]
    } else if (part == "@version") {
        version = $2
    } else if (/^usage: /) {
        section = "description"
        sub(/^usage: netkiln [^ ]* */, "")
        synopsis[c] = $0
    } else if (/^[a-z]+:$/) {
        section = $1
    } else if (part == "@main" && section == "commands:" && NF) {
        name[number[$1] = ++commands] = $1
        sub(/^ *[^ ]+ +/, "")
        summary[commands] = $0
    } else if (part == "@command" && section == "options:" && NF) {
        read_option()
    } else if (part == "@command" && section == "examples:" && NF) {
        examples[c] = examples[c] substr($0, 3) "\n"
    } else if (part == "@command" && section == "description") {
        description[c] = description[c] substr($0, 3) "\n"
    } else if (part == "@zoo") {
        if (in_networks && NF)
            networks = networks (networks == "" ? "" : " ") $1
        in_networks = NF && (in_networks || $1 == "network")
    }
    next
}

$0 == "@COMMANDS@" {
    if (!commands || networks == "")
        fail("found no commands or no networks in the help")
    for (row in long)
        choices[row] = choices_of(row)
    print_commands()
    next
}

{
    gsub(/@VERSION@/, version)
    gsub(/@DATE@/, date)
    gsub(/@NETWORKS@/, networks)
    print
}

function replace(text, old, new,    at, done) {
    while ((at = index(text, old))) {
        done = done substr(text, 1, at - 1) new
        text = substr(text, at + length(old))
    }
    return done text
}

# One word for any of the three shells.
function quote(text) {
    return "'" replace(text, "'", "'\\''") "'"
}
