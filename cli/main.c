/* The netkiln command. It uses the public API and nothing else of the library. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "options.h"
#include "table.h"

static const command *const commands[] = {&export_command,  &run_command,   &compare_command,
                                          &inspect_command, &bench_command, &zoo_command};

/* What other tools call them. These are suggested, and never accepted. */
static const struct {
    const char *typed, *meant;
} synonyms[] = {
    {"convert", "export"},  {"predict", "run"},    {"infer", "run"},    {"classify", "run"},
    {"diff", "compare"},    {"verify", "compare"}, {"info", "inspect"}, {"show", "inspect"},
    {"benchmark", "bench"}, {"list", "zoo"},       {"-v", "--version"}, {"-V", "--version"},
};

static void print_help(void) {
    print_line("usage: netkiln COMMAND [ARGUMENTS]");
    print_blank_line();
    print_indented("Takes a network from a checkpoint to a verified model file, and runs it.");
    print_blank_line();
    print_line("commands:");
    table rows = {.alignment = "ll", .indent = 2};
    for (size_t i = 0; i < COUNT(commands); i++)
        TABLE_ROW(&rows, commands[i]->name, commands[i]->summary);
    table_print(&rows);
    print_blank_line();
    print_line("examples:");
    print_indented("netkiln export hf:timm/resnet18.a1_in1k -o resnet18.onnx\n"
                   "netkiln run resnet18.onnx cat.jpg");
    print_blank_line();
    print_line("See also 'netkiln COMMAND --help' and 'netkiln --version'.");
    print_line("Exit status: 0 done, 1 bad or unsupported input, 2 bad usage, 3 outputs differ.");
}

static exit_status find_command(const char *name, const command **found) {
    guess nearest = {.typed = name};
    for (size_t i = 0; i < COUNT(commands); i++) {
        *found = commands[i];
        if (strcmp(name, commands[i]->name) == 0)
            return EXIT_DONE;
        consider(&nearest, commands[i]->name);
    }
    consider(&nearest, "--help");
    consider(&nearest, "--version");
    for (size_t i = 0; i < COUNT(synonyms); i++)
        if (strcmp(name, synonyms[i].typed) == 0)
            nearest.best = synonyms[i].meant;
    if (nearest.best)
        return FAIL(EXIT_BAD_USAGE, "unknown command '%s'; did you mean '%s'?", name, nearest.best);
    if (name[0] == '-')
        return FAIL(EXIT_BAD_USAGE, "the command comes before '%s'; see 'netkiln --help'", name);
    return FAIL(EXIT_BAD_USAGE, "unknown command '%s'; see 'netkiln --help'", name);
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static exit_status dispatch(char *const *words) {
    if (strcmp(words[0], "--version") == 0) {
        print_line("netkiln %s", kiln_version());
        return EXIT_DONE;
    }
    bool help = asks_for_help(words[0]);
    if (help && (!words[1] || asks_for_help(words[1]))) {
        print_help();
        return EXIT_DONE;
    }
    const command *chosen;
    TRY(find_command(words[help ? 1 : 0], &chosen));
    options given = {.help = help};
    exit_status status = parse_options(chosen, words + 1, &given);
    if (status == EXIT_DONE && given.help)
        print_command_help(chosen);
    else if (status == EXIT_DONE)
        status = chosen->run(&given);
    free_options(&given);
    return status;
}

/* If one of the three is closed, the next file to be opened would take its number and receive what
 * is printed. Writing to the stand-in fails, as it would have. */
static void hold_standard_streams(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

int main(int argc, char **argv) {
    hold_standard_streams();
    /* A write past the file-size limit then fails like any other, and is cleaned up. */
    signal(SIGXFSZ, SIG_IGN);
    if (argc < 2)
        return FAIL(EXIT_BAD_USAGE,
                    "a command is missing: export, run, compare, inspect, bench or zoo\n"
                    "see 'netkiln --help'");
    return finish_output(dispatch(argv + 1));
}
