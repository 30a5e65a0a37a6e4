function print_commands(    c, o, start, line) {
    for (c = 1; c <= commands; c++) {
        start = "complete -c netkiln -n '__netkiln_is " name[c] "'"
        print "complete -c netkiln -n '__fish_use_subcommand; or __netkiln_is help' -a " name[c] \
              " -d " quote(summary[c])
        if (synopsis[c] ~ /^SOURCE/)
            print start " -F -a '(__netkiln_networks)'"
        for (o = 1; o <= options[c]; o++) {
            line = start " -l " substr(long[c, o], 3)
            if (short[c, o] != "")
                line = line " -s " substr(short[c, o], 2)
            if (choices[c, o] == "FILE")
                line = line " -r -F"
            else if (placeholder[c, o] != "")
                line = line " -x -a " quote(choices[c, o])
            print line " -d " quote(help[c, o])
        }
    }
}
