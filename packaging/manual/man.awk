function roff(text) {
    text = replace(replace(text, "\\", "\\e"), "-", "\\-")
    return replace(text, "'", "\\(aq")
}

# An empty line starts a paragraph, and a leading dot must not be taken for a request.
function print_text(text,    lines, count, i, gap) {
    count = split(text, lines, "\n")
    for (i = 1; i <= count; i++) {
        if (lines[i] == "") {
            gap = i > 1
            continue
        }
        print (gap ? ".PP\n" : "") (lines[i] ~ /^\./ ? "\\&" : "") roff(lines[i])
        gap = 0
    }
}

function print_commands(    c, o) {
    for (c = 1; c <= commands; c++) {
        print ".SS netkiln " name[c] " " roff(synopsis[c])
        print_text(description[c])
        for (o = 1; o <= options[c]; o++) {
            printf ".TP\n%s", short[c, o] == "" ? "" : "\\fB" roff(short[c, o]) "\\fR, "
            printf "\\fB%s\\fR", roff(long[c, o])
            print placeholder[c, o] == "" ? "" : " \\fI" roff(placeholder[c, o]) "\\fR"
            print_text(help[c, o])
        }
        print ".PP\nExamples:\n.PP\n.EX"
        print_text(examples[c])
        print ".EE"
    }
}
