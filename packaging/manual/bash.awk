function print_commands(    c, o, words, pattern) {
    for (c = 1; c <= commands; c++)
        words = words name[c] " "
    print "    local commands=" quote(words "help")
    print "    case $command in"
    for (c = 1; c <= commands; c++) {
        words = ""
        for (o = 1; o <= options[c]; o++)
            words = words (o > 1 ? " " : "") long[c, o]
        print "    " name[c] ")"
        print "        options=" quote(words)
        print "        operands=" (synopsis[c] ~ /^SOURCE/ ? "FILE" : "")
        print "        case $option in"
        for (o = 1; o <= options[c]; o++) {
            pattern = long[c, o] (short[c, o] == "" ? "" : " | " short[c, o])
            if (placeholder[c, o] != "")
                print "        " pattern ") values=" quote(choices[c, o]) " ;;"
        }
        print "        esac"
        print "        ;;"
    }
    print "    esac"
}
