function escape(text) {
    return replace(replace(replace(text, "[", "\\["), "]", "\\]"), ":", "\\:")
}

# Any option may be repeated: it replaces the earlier, or joins a list.
function print_option(row, flag, joint,    spec, action) {
    spec = "*" flag (placeholder[row] == "" ? "" : joint) "[" escape(help[row]) "]"
    action = choices[row] == "FILE" ? "_files" : choices[row] == "" ? " " : "(" choices[row] ")"
    if (placeholder[row] != "")
        spec = spec ":" escape(placeholder[row]) ":" action
    print "        " quote(spec)
}

function print_commands(    c, o) {
    print "commands=("
    for (c = 1; c <= commands; c++)
        print "    " quote(name[c] ":" summary[c])
    print ")"
    print "case $words[2] in"
    for (c = 1; c <= commands; c++) {
        print name[c] ")"
        print "    specs=("
        for (o = 1; o <= options[c]; o++) {
            print_option(c SUBSEP o, long[c, o], "=")
            if (short[c, o] != "")
                print_option(c SUBSEP o, short[c, o], "")
        }
        if (synopsis[c] ~ /^SOURCE/)
            print "        '*:source or input:_netkiln_operand'"
        print "    ) ;;"
    }
    print "esac"
}
