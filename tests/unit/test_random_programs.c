/* Seeded programs with nested branches, loops, tail recursion, calls, shared weights and effects.
 * The oracle is an eager net on the plain kernels, which shares no control flow with the
 * specializer, the passes or the interpreter. KILN_TEST_SEEDS=N runs more of them.
 *
 * A program is a tree of statements over a few registers. Each statement's code is given the
 * captured values (limit, outer) and the tuple of registers, and gives new registers. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "programs.h"
#include "tensor/compare.h"

enum { REGISTERS = 3, MOST_STATEMENTS = 400, DEEPEST = 3, RUNS = 3 };
enum { LIMIT, OUTER, VALUES, COUNTER }; /* the arguments of a statement's code */

typedef enum kind {
    MIX,
    LAYER,
    STORE,
    SWAP,
    TICK,
    PERMUTE, /* those without children */
    BRANCH,
    LOOP,
    RECURSION,
    TWICE,
    SEQUENCE,
    KINDS
} kind;

typedef struct statement {
    kind kind;
    int a, b, c, choice;
    struct statement *first, *second;
} statement;

typedef struct tree {
    kn_random random;
    statement statements[MOST_STATEMENTS];
    int count;
} tree;

static int pick(tree *self, int choices) {
    return (int)(kn_random_next(&self->random) % (uint64_t)choices);
}

static statement *grow(tree *self, int depth, int sequences) {
    statement *made = &self->statements[self->count++];
    bool is_leaf = depth == DEEPEST || self->count > MOST_STATEMENTS / 2;
    made->kind = !is_leaf && pick(self, 4) < sequences
                     ? SEQUENCE
                     : (kind)pick(self, is_leaf ? BRANCH : SEQUENCE);
    made->a = pick(self, REGISTERS);
    made->b = pick(self, REGISTERS);
    made->c = pick(self, REGISTERS);
    made->choice = pick(self, 60);
    if (made->kind >= BRANCH) {
        bool nests = made->kind != SEQUENCE;
        made->first = grow(self, depth + nests, nests ? 2 : sequences - 2);
        made->second = grow(self, depth + nests, nests ? 1 : sequences - 1);
    }
    return made;
}

static kiln_value *memory(kiln_net *net, int index) {
    return filled_parameter(net, index % 2 ? "left" : "right", KILN_FLOAT32, "4", 0.25);
}

static kiln_value *ticks(kiln_net *net) {
    return filled_parameter(net, "ticks", KILN_INT32, "", 0);
}

static kiln_value *first_row(kiln_net *net, kiln_value *x) {
    return OP(net, "Gather", NULL, x, kiln_integer(net, 0));
}

static kiln_value *next(kiln_net *net, kiln_value *counter) {
    return kiln_add(counter, kiln_integer(net, 1));
}

static kiln_value *closure(kiln_net *net, kiln_code *code, const statement *self,
                           kiln_value *const *captured, size_t count) {
    return kiln_function(net, "statement", code, (void *)self, captured, count);
}

/* Conditions are made of integers, so that rounding cannot send two engines different ways. */
static kiln_value *condition(kiln_net *net, int choice, kiln_value *const *in) {
    kiln_value *number = choice % 5 == 0   ? kiln_integer(net, choice)
                         : choice % 5 == 1 ? in[LIMIT]
                                           : kiln_add(ticks(net), in[LIMIT]);
    return kiln_less(OP(net, "Mod", NULL, number, kiln_integer(net, 2 + choice % 2)),
                     kiln_integer(net, 1));
}

static kiln_value *compute(kiln_net *net, const statement *self, kiln_value *const *in) {
    kiln_value *r[REGISTERS];
    for (int i = 0; i < REGISTERS; i++)
        r[i] = kiln_item(in[VALUES], (size_t)i);
    kiln_value *half = kiln_real(net, 0.5), *kept = r[self->a];
    if (self->kind == MIX) {
        kiln_value *other = self->choice % 3 == 0   ? in[OUTER]
                            : self->choice % 3 == 1 ? r[self->c]
                                                    : memory(net, self->c);
        r[self->a] = kiln_mul(kiln_add(r[self->b], other), half);
    } else if (self->kind == LAYER) {
        r[self->a] = kiln_sigmoid(
            kiln_dense(r[self->b], self->choice % 2 ? "odd" : "even", KILN_DENSE(.features = 4)));
    } else if (self->kind == STORE) {
        kiln_assign(memory(net, self->a), first_row(net, r[self->b]));
    } else if (self->kind == SWAP) {
        kiln_value *before = kiln_load(memory(net, 0));
        kiln_assign(memory(net, 0), memory(net, 1));
        kiln_assign(memory(net, 1), before);
    } else if (self->kind == TICK) {
        kiln_assign(ticks(net), next(net, ticks(net)));
    } else {
        r[self->a] = r[self->b];
        r[self->b] = kept;
    }
    return kiln_tuple(net, r, REGISTERS);
}

static kiln_code execute, recurse;

static kiln_value *execute_on(kiln_net *net, const statement *self, kiln_value *const *in,
                              kiln_value *values) {
    return values ? execute(net, (void *)self, KILN_VALUES(in[LIMIT], in[OUTER], values)) : NULL;
}

/* A loop's value is (registers, counter). Its condition may have an effect. */
CODE(loop_goes_on) {
    if (((const statement *)context)->choice % 4 == 0)
        kiln_assign(ticks(net), next(net, ticks(net)));
    return kiln_less(kiln_item(in[VALUES], 1), in[LIMIT]);
}

CODE(loop_body) {
    kiln_value *values =
        execute_on(net, ((const statement *)context)->first, in, kiln_item(in[VALUES], 0));
    return TUPLE(net, values, next(net, kiln_item(in[VALUES], 1)));
}

static kiln_value *again(kiln_net *net, const statement *self, kiln_value *const *in,
                         kiln_value *values) {
    return CALL(closure(net, recurse, self, in, 2), values, next(net, in[COUNTER]));
}

CODE(first_and_again) {
    return again(net, context, in,
                 execute_on(net, ((const statement *)context)->first, in, in[VALUES]));
}

CODE(second_and_again) {
    return again(net, context, in,
                 execute_on(net, ((const statement *)context)->second, in, in[VALUES]));
}

CODE(second_and_leave) {
    return execute_on(net, ((const statement *)context)->second, in, in[VALUES]);
}

/* A trip goes round in one way or two, or may break out. */
CODE(trip) {
    const statement *self = context;
    if (self->choice % 3 == 0)
        return first_and_again(net, context, in, count);
    kiln_value *other =
        closure(net, self->choice % 3 == 1 ? second_and_again : second_and_leave, self, in, 4);
    return kiln_if(condition(net, self->choice, in), closure(net, first_and_again, self, in, 4),
                   other);
}

CODE(recurse) {
    const statement *self = context;
    kiln_value *go = closure(net, trip, self, in, 4),
               *stop = closure(net, second_and_leave, self, in, 4);
    if (self->a)
        return kiln_if(kiln_less(in[COUNTER], in[LIMIT]), go, stop);
    return kiln_if(kiln_less(in[LIMIT], next(net, in[COUNTER])), stop, go);
}

CODE(execute) {
    const statement *self = context;
    if (self->kind < BRANCH)
        return compute(net, self, in);
    kiln_value *zero = kiln_cast(kiln_integer(net, 0), KILN_INT32);
    kiln_value *inner[] = {in[LIMIT], self->b ? kiln_item(in[VALUES], (size_t)self->c) : in[OUTER],
                           in[VALUES]};
    kiln_value *function = closure(net, execute, self->first, inner, 2);
    switch (self->kind) {
    case BRANCH:
        return kiln_if(condition(net, self->choice, in), kiln_partial(function, in + VALUES, 1),
                       closure(net, execute, self->second, inner, 3));
    case LOOP:
        return kiln_item(kiln_while(closure(net, loop_goes_on, self, inner, 2),
                                    closure(net, loop_body, self, inner, 2),
                                    TUPLE(net, in[VALUES], zero)),
                         0);
    case RECURSION:
        return CALL(closure(net, recurse, self, inner, 2), in[VALUES], zero);
    case TWICE: {
        kiln_value *between = execute_on(net, self->second, in, CALL(function, in[VALUES]));
        return CALL(function, between);
    }
    default:
        return execute_on(net, self->second, in, execute_on(net, self->first, in, in[VALUES]));
    }
}

CODE(define) {
    kiln_value *x = in[1], *squashed = kiln_sigmoid(x);
    kiln_value *values =
        execute_on(net, context, in, TUPLE(net, x, squashed, kiln_mul(x, squashed)));
    return TUPLE(net, values, memory(net, 0), memory(net, 1), ticks(net));
}

typedef struct trial {
    uint64_t seed;
    kiln_tensor *inputs[RUNS][2];
    kiln_dict *outputs[WAYS + 1][RUNS]; /* the last way is the exported file */
} trial;

static void run_all(trial *self, runner *engine, int how) {
    for (int run = 0; run < RUNS; run++)
        require(run_once(engine, self->inputs[run], &self->outputs[how][run]) == KILN_OK,
                "seed %d, way %d: %s", (int)self->seed, how, kiln_last_error());
    close_runner(engine);
}

static void compare(const trial *self, int how, int against, double tolerance) {
    for (int run = 0; run < RUNS; run++) {
        const kiln_dict *actual = self->outputs[how][run], *expected = self->outputs[against][run];
        assert_int_equal(kiln_dict_count(actual), REGISTERS + 3);
        for (size_t i = 0; i < kiln_dict_count(expected); i++) {
            double error =
                kn_tensor_error(kiln_dict_tensor(actual, i), kiln_dict_tensor(expected, i));
            require(error <= tolerance, "seed %d, run %d, output %zu: %s is %g from %s",
                    (int)self->seed, run, i, how < WAYS ? way_names[how] : "the exported file",
                    error, way_names[against]);
        }
    }
}

static void run_exported(trial *self, const program *source, const char *path) {
    kiln_model *model, *loaded;
    kiln_dict *runs;
    runner engine;
    char name[32];
    assert_ok(record_program(source, &model));
    require(kiln_model_export(model, path, KILN_OPTIONS(kiln_export_options, .skip_verify = true),
                              NULL) == KILN_OK &&
                kiln_model_open(path, NULL, &loaded) == KILN_OK,
            "seed %d: %s", (int)self->seed, kiln_last_error());
    run_model(loaded, KILN_MODE_FAST, &engine);
    engine.program = source;
    run_all(self, &engine, WAYS);
    kiln_model_free(loaded);

    assert_ok(kiln_dict_create(&runs));
    for (int run = 0; run < RUNS; run++)
        note_run(runs, run, self->inputs[run], 2, self->outputs[PLAIN_NET][run]);
    (void)snprintf(name, sizeof name, "seed%d", (int)self->seed);
    export_for_others(model, name, runs);
    kiln_dict_free(runs);
    kiln_model_free(model);
}

static void check_seed(uint64_t seed, const char *path) {
    static tree statements;
    statements = (tree){{seed}};
    program source = {
        "random", define, grow(&statements, 0, 4), 2, {{KILN_INT32, ""}, {KILN_FLOAT32, "N,4"}}};
    trial self = {seed};
    for (int run = 0; run < RUNS; run++) {
        self.inputs[run][0] = tensor_of(KILN_INT32, "", (double)((seed + 2 * (uint64_t)run) % 4));
        self.inputs[run][1] = random_tensor(run == 1 ? "3,4" : "1,4", seed + (uint64_t)run);
    }
    for (way how = 0; how < WAYS; how++) {
        runner engine;
        require(open_runner(&source, how, &engine) == KILN_OK, "seed %d: %s", (int)seed,
                kiln_last_error());
        run_all(&self, &engine, how);
    }
    run_exported(&self, &source, path);
    for (int how = 1; how <= WAYS; how++)
        compare(&self, how, PLAIN_NET, how == REFERENCE ? 0 : KN_FLOAT32_TOLERANCE);
    compare(&self, EAGER, TUNED_NET, 0);
    compare(&self, EXACT, TUNED_NET, 0);
    for (int run = 0; run < RUNS; run++) {
        kiln_tensor_release(self.inputs[run][0]);
        kiln_tensor_release(self.inputs[run][1]);
        for (int how = 0; how <= WAYS; how++)
            kiln_dict_free(self.outputs[how][run]);
    }
}

static void every_form_of_a_program_agrees(void **state) {
    (void)state;
    const char *wanted = getenv("KILN_TEST_SEEDS");
    uint64_t seeds = wanted ? strtoull(wanted, NULL, 10) : 40;
    char folder[] = "/tmp/netkiln-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/program.onnx", folder);
    for (uint64_t seed = 1; seed <= seeds; seed++)
        check_seed(seed, path);
    assert_int_equal(unlink(path) | rmdir(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_form_of_a_program_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
