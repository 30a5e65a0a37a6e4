#include "options.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "table.h"

typedef enum option_kind {
    FLAG,
    TEXT,
    LIST,
    NUMBER,
    MODE,
    WEIGHTS,
    PRECISION,
    PICTURE
} option_kind;

typedef struct option {
    const char *name, *short_name;
    const char *placeholder; /* NULL for a flag */
    option_kind kind;
    unsigned commands;
    size_t field;
    const char *help;
} option;

enum { OPENS = EXPORT | RUN | COMPARE | INSPECT | BENCH, EVERY = OPENS | ZOO, SEES = EXPORT | RUN };
#define AT(member) offsetof(options, member)

/* A name appears twice where two commands need different help for it. */
static const option known_options[] = {
    {"--output", "-o", "FILE", TEXT, EXPORT, AT(output),
     "the file to write; its extension names the format"},
    {"--output", "-o", "FILE.npz", TEXT, RUN, AT(output), "also save every output, under its name"},
    {"--opset", NULL, "N", NUMBER, EXPORT, AT(opset), "the ONNX opset (default: 17)"},
    {"--fp16", NULL, NULL, FLAG, EXPORT, AT(fp16),
     "store and compute in float16 where that is safe"},
    {"--sample", NULL, "FILE.npz", TEXT, EXPORT, AT(sample),
     "real inputs, to measure ranges and verify on"},
    {"--expect", NULL, "FILE.npz", TEXT, EXPORT, AT(expect),
     "inputs, and the outputs that the file must give"},
    {"--tolerance", NULL, "ERROR", TEXT, EXPORT, AT(tolerance),
     "the largest error against --expect (default: 1e-4)"},
    {"--no-verify", NULL, NULL, FLAG, EXPORT, AT(no_verify), "write the file without checking it"},
    {"--top", NULL, "K", NUMBER, RUN, AT(top), "show the K likeliest classes (default: 5)"},
    {"--similarity", NULL, NULL, FLAG, RUN, AT(similarity),
     "each output's cosine with the first input's"},
    {"--input", NULL, "FILE", TEXT, COMPARE, AT(input),
     "an image, .npy or .npz (default: seeded noise)"},
    {"--tolerance", NULL, "ERROR", TEXT, COMPARE, AT(tolerance),
     "the largest error that passes (default: 1e-4)"},
    {"--layers", NULL, NULL, FLAG, INSPECT, AT(layers), "list every layer"},
    {"--tensors", NULL, NULL, FLAG, INSPECT, AT(tensors), "list every stored tensor"},
    {"--graph", NULL, NULL, FLAG, INSPECT, AT(graph), "print the graph, with its types"},
    {"--dot", NULL, NULL, FLAG, INSPECT, AT(dot), "print the graph for Graphviz to draw"},
    {"--passes", NULL, NULL, FLAG, INSPECT, AT(passes), "print it again after each pass"},
    {"--runs", NULL, "N", NUMBER, BENCH, AT(runs), "timed runs (default: about a second's worth)"},
    {"--profile", NULL, NULL, FLAG, BENCH, AT(profile), "also time each layer"},
    {"--trace", NULL, "FILE.json", TEXT, BENCH, AT(trace), "profile, and write a Chrome trace"},
    {"--one-shot", NULL, NULL, FLAG, BENCH, AT(one_shot), "plan for a single run: a quicker start"},
    {"--arch", NULL, "NAME", TEXT, OPENS, AT(arch), "the network, where a checkpoint cannot tell"},
    {"--set", NULL, "KEY=VALUE", LIST, OPENS, AT(settings),
     "an option of that network; see 'netkiln zoo'"},
    {"--weights", NULL, "ema|plain", WEIGHTS, OPENS, AT(weights),
     "which to take, where there are both (default: ema)"},
    {"--drop-prefix", NULL, "PREFIX", LIST, OPENS, AT(drop_prefixes),
     "leave out the tensors whose names begin so"},
    {"--strip-prefix", NULL, "PREFIX", LIST, OPENS, AT(strip_prefixes),
     "remove that from the names that begin with it"},
    {"--rename", NULL, "OLD=NEW", LIST, OPENS, AT(renames),
     "replace a prefix of the tensors' names"},
    {"--shape", NULL, "[NAME=]DIMS", LIST, OPENS, AT(shapes),
     "an input's shape, as N,3,224,224; a word is dynamic"},
    {"--batch", NULL, "N", NUMBER, OPENS, AT(batch), "fix the first dimension of every input"},
    {"--size", NULL, "HxW", PICTURE, SEES | COMPARE, AT(preprocessing),
     "the size that pictures enter at"},
    {"--resize", NULL, "HxW", PICTURE, SEES | COMPARE, AT(preprocessing),
     "resize to this, then take the middle"},
    {"--fit", NULL, "HOW", PICTURE, SEES | COMPARE, AT(preprocessing), "stretch, cover or contain"},
    {"--interpolation", NULL, "HOW", PICTURE, SEES | COMPARE, AT(preprocessing),
     "bilinear or bicubic"},
    {"--color", NULL, "ORDER", PICTURE, SEES | COMPARE, AT(preprocessing), "rgb, bgr or gray"},
    {"--mean", NULL, "M,M,M", PICTURE, SEES | COMPARE, AT(preprocessing),
     "what to subtract from each channel"},
    {"--std", NULL, "S,S,S", PICTURE, SEES | COMPARE, AT(preprocessing),
     "what to divide each channel by"},
    {"--range", NULL, "1|255", PICTURE, SEES | COMPARE, AT(preprocessing),
     "a white pixel, for those two (default: 1)"},
    {"--labels", NULL, "FILE", TEXT, SEES, AT(labels), "class names, one on each line"},
    {"--device", NULL, "NAME", TEXT, RUN | BENCH, AT(device), "cpu (default), cuda or cuda:N"},
    {"--precision", NULL, "KIND", PRECISION, RUN | BENCH, AT(precision),
     "on a GPU: fp32 (default), tf32 or fp16"},
    {"--mode", NULL, "MODE", MODE, RUN | BENCH, AT(mode),
     "fast (default), exact, eager or reference"},
    {"--threads", NULL, "N", NUMBER, EXPORT | RUN | COMPARE | BENCH, AT(threads),
     "threads (default: every CPU the process may use)"},
    {"--json", NULL, NULL, FLAG, EVERY & ~RUN, AT(json), "print one JSON document"},
    {"--json", NULL, NULL, FLAG, RUN, AT(json), "print one line of JSON for each input"},
    {"--csv", NULL, NULL, FLAG, RUN, AT(csv), "print CSV: a line for each class or element"},
    {"--help", "-h", NULL, FLAG, EVERY, AT(help), "show this help"},
};

const char *const mode_names[] = {
    [KILN_MODE_FAST] = "fast",
    [KILN_MODE_EXACT] = "exact",
    [KILN_MODE_EAGER] = "eager",
    [KILN_MODE_REFERENCE] = "reference",
};

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t edit_distance(const char *a, const char *b) {
    size_t length = strlen(b);
    size_t *row = must(calloc(length + 1, sizeof *row));
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = smaller(replaced, smaller(row[j], row[j - 1]) + 1);
        }
    }
    size_t distance = row[length];
    free(row);
    return distance;
}

void consider(guess *self, const char *candidate) {
    size_t length = strlen(self->typed);
    bool abbreviated = length >= 3 && strncmp(self->typed, candidate, length) == 0;
    size_t distance = abbreviated ? 1 : edit_distance(self->typed, candidate);
    if (distance <= 2 && distance < length && (!self->best || distance < self->distance)) {
        self->best = candidate;
        self->distance = distance;
    }
}

static void append_word(word_list *list, const char *word) {
    list->words = must(reallocarray(list->words, list->count + 2, sizeof *list->words));
    list->words[list->count++] = word;
    list->words[list->count] = NULL;
}

static const option *find_option(const char *name, unsigned commands) {
    for (size_t i = 0; i < COUNT(known_options); i++) {
        const option *row = &known_options[i];
        if ((row->commands & commands) && (strcmp(name, row->name) == 0 ||
                                           (row->short_name && strcmp(name, row->short_name) == 0)))
            return row;
    }
    return NULL;
}

static void report_unknown(const command *self, const char *name) {
    guess nearest = {.typed = name + strspn(name, "-")};
    for (size_t i = 0; i < COUNT(known_options); i++)
        if (known_options[i].commands & self->id)
            consider(&nearest, known_options[i].name + strlen("--"));
    if (find_option(name, EVERY))
        report_error("%s does not apply to '%s'; see 'netkiln %s --help'", name, self->name,
                     self->name);
    else if (nearest.best)
        report_error("unknown option '%s'; did you mean '--%s'?", name, nearest.best);
    else
        report_error("unknown option '%s'; see 'netkiln %s --help'", name, self->name);
}

static exit_status parse_number(const option *row, const char *value, int *number) {
    char *end;
    errno = 0;
    long parsed = strtol(value, &end, 10);
    if (errno || *end || parsed < 1 || parsed > INT_MAX)
        return FAIL(EXIT_BAD_USAGE, "%s needs a whole number from 1 to %d, not '%s'", row->name,
                    INT_MAX, value);
    *number = (int)parsed;
    return EXIT_DONE;
}

static exit_status parse_mode(const char *value, int *mode) {
    for (*mode = 0; *mode < (int)COUNT(mode_names); ++*mode)
        if (strcmp(value, mode_names[*mode]) == 0)
            return EXIT_DONE;
    return FAIL(EXIT_BAD_USAGE, "unknown mode '%s'; use fast, exact, eager or reference", value);
}

static exit_status parse_precision(const char *value, int *precision) {
    static const char *const names[] = {[KILN_PRECISION_FP32] = "fp32",
                                        [KILN_PRECISION_TF32] = "tf32",
                                        [KILN_PRECISION_FP16] = "fp16"};
    for (*precision = 0; *precision < (int)COUNT(names); ++*precision)
        if (strcmp(value, names[*precision]) == 0)
            return EXIT_DONE;
    return FAIL(EXIT_BAD_USAGE, "--precision takes fp32, tf32 or fp16, not '%s'", value);
}

static exit_status parse_weights(const char *value, int *weights) {
    if (strcmp(value, "ema") != 0 && strcmp(value, "plain") != 0)
        return FAIL(EXIT_BAD_USAGE, "--weights takes ema or plain, not '%s'", value);
    *weights = strcmp(value, "ema") == 0 ? KILN_WEIGHTS_EMA : KILN_WEIGHTS_PLAIN;
    return EXIT_DONE;
}

/* `value` is NULL where none was given. A repeated option replaces the earlier, or joins a list. */
static exit_status store(const option *row, const char *value, options *given) {
    void *field = (char *)given + row->field;
    if (row->kind == FLAG) {
        *(bool *)field = true;
        return value ? FAIL(EXIT_BAD_USAGE, "%s takes no value", row->name) : EXIT_DONE;
    }
    if (!value || !*value)
        return FAIL(EXIT_BAD_USAGE, "%s needs a value: %s %s", row->name, row->name,
                    row->placeholder);
    if (row->kind == NUMBER)
        return parse_number(row, value, field);
    if (row->kind == MODE)
        return parse_mode(value, field);
    if (row->kind == WEIGHTS)
        return parse_weights(value, field);
    if (row->kind == PRECISION)
        return parse_precision(value, field);
    if (row->kind == LIST)
        append_word(field, value);
    else if (row->kind == PICTURE)
        append_word(field, formatted("%s=%s", row->name + strlen("--"), value));
    else
        *(const char **)field = value;
    return EXIT_DONE;
}

/* In "--mean 0.4 0.5 0.6" the last two would be taken for inputs, and the first for every channel.
 */
static exit_status check_joined(const option *row, const char *next) {
    bool is_list = strchr(row->placeholder, ',') || row->field == AT(shapes);
    bool is_size = strcmp(row->placeholder, "HxW") == 0;
    if ((is_list || is_size) && next && strpbrk(next, "0123456789") &&
        !next[strspn(next, "0123456789.,")] && access(next, F_OK) != 0)
        return FAIL(EXIT_BAD_USAGE, "%s takes one word: join its numbers with %s, and no spaces",
                    row->name, is_list ? "commas" : "an x");
    return EXIT_DONE;
}

/* Reads the option at `**cursor`, and moves the cursor to the last word that it used. */
static exit_status parse_option(const command *self, char *const **cursor, options *given) {
    const char *word = **cursor, *next = (*cursor)[1];
    size_t length = strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;
    if (word[1] == 'o' && memchr(word, '.', length)) { /* "-oFILE.onnx", but not "-opset" */
        length = 2;
        value = word + 2;
    }
    char *name = must(strndup(word, length));
    const option *row = find_option(name, self->id);
    if (!row)
        report_unknown(self, name);
    free(name);
    if (!row)
        return EXIT_BAD_USAGE;
    /* In "-o --json" the value was forgotten; it is not a file called "--json". */
    if (!value && row->kind != FLAG && next && strncmp(next, "--", 2) != 0)
        value = *++*cursor;
    if (value && row->kind != FLAG)
        TRY(check_joined(row, (*cursor)[1]));
    return store(row, value, given);
}

static exit_status check_operands(const command *self, const options *given) {
    size_t count = given->operands.count;
    if (count < self->fewest_operands)
        return FAIL(EXIT_BAD_USAGE, "%s is missing\nusage: netkiln %s %s",
                    !count            ? "SOURCE"
                    : self->id == RUN ? "INPUT"
                                      : "the second SOURCE",
                    self->name, self->synopsis);
    if (count > self->most_operands)
        return FAIL(EXIT_BAD_USAGE, "unexpected argument '%s'%s\nusage: netkiln %s %s",
                    given->operands.words[self->most_operands],
                    self->id == EXPORT && !given->output ? "; the file to write follows -o" : "",
                    self->name, self->synopsis);
    for (size_t i = 0; i < count; i++) {
        const char *word = given->operands.words[i];
        if (!*word)
            return FAIL(EXIT_BAD_USAGE, "an argument is empty\nusage: netkiln %s %s", self->name,
                        self->synopsis);
        if (strcmp(word, "-") == 0 && access(word, F_OK) != 0)
            return FAIL(EXIT_BAD_USAGE,
                        "netkiln does not read standard input; name a file in place of '-'");
    }
    return EXIT_DONE;
}

exit_status parse_options(const command *self, char *const *words, options *given) {
    bool options_ended = false;
    for (; *words && !given->help; words++) {
        if (options_ended || (*words)[0] != '-' || !(*words)[1])
            append_word(&given->operands, *words);
        else if (strcmp(*words, "--") == 0)
            options_ended = true;
        else
            TRY(parse_option(self, &words, given));
    }
    return given->help ? EXIT_DONE : check_operands(self, given);
}

void free_options(options *given) {
    free(given->operands.words);
    free(given->settings.words);
    free(given->shapes.words);
    free(given->drop_prefixes.words);
    free(given->strip_prefixes.words);
    free(given->renames.words);
    for (size_t i = 0; i < given->preprocessing.count; i++)
        free((char *)given->preprocessing.words[i]);
    free(given->preprocessing.words);
}

void print_command_help(const command *self) {
    print_line("usage: netkiln %s %s", self->name, self->synopsis);
    print_blank_line();
    print_indented(self->description);
    if (self->id & OPENS) {
        print_blank_line();
        print_indented("SOURCE is a model file, a checkpoint, a folder holding one,\n"
                       "hf:OWNER/NAME[@REVISION], or zoo:NAME for seeded weights.");
    }
    print_blank_line();
    print_line("options:");
    table rows = {.alignment = "ll", .indent = 2};
    for (size_t i = 0; i < COUNT(known_options); i++) {
        const option *row = &known_options[i];
        if (!(row->commands & self->id))
            continue;
        table_cell(&rows, "%s%s%s %s", row->short_name ? row->short_name : "",
                   row->short_name ? ", " : "", row->name,
                   row->placeholder ? row->placeholder : "");
        table_cell(&rows, "%s", row->help);
    }
    table_print(&rows);
    print_blank_line();
    print_line("examples:");
    print_indented(self->examples);
}

exit_status parse_tolerance(const char *text, double *tolerance) {
    char *end;
    *tolerance = strtod(text, &end);
    if (*end || !isfinite(*tolerance) || *tolerance < 0)
        return FAIL(EXIT_BAD_USAGE, "--tolerance needs a number from 0 up, such as 1e-3, not '%s'",
                    text);
    if (*tolerance == 0)
        *tolerance = -1; /* to the library, 0 is the default */
    return EXIT_DONE;
}
