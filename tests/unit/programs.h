/* Running one definition in every way that there is, for the tests of programs. */
#ifndef TESTS_PROGRAMS_H
#define TESTS_PROGRAMS_H

#include "support.h"

enum { MOST_INPUTS = 4 };

typedef struct program {
    const char *name;
    kiln_code *define; /* its arguments are the inputs */
    void *context;
    size_t input_count;
    struct {
        kiln_dtype dtype;
        const char *shape;
    } inputs[MOST_INPUTS];
} program;

/* The first two are eager nets, and the others sessions. */
typedef enum way { PLAIN_NET, TUNED_NET, REFERENCE, EAGER, EXACT, FAST, WAYS } way;
extern const char *const way_names[WAYS];

typedef struct runner {
    const program *program;
    kiln_net *net;
    kiln_session *session;
    size_t output_count;
} runner;

/* The inputs are named in0, in1 and so on, and the result "out". */
kiln_status record_program(const program *source, kiln_model **model);
kiln_status open_runner(const program *source, way how, runner *self);
void run_model(const kiln_model *model, kiln_mode mode, runner *self);
void close_runner(runner *self);
/* The result's tensors, in order, named "0", "1" and so on. */
kiln_status run_once(runner *self, kiln_tensor *const *inputs, kiln_dict **outputs);

#define FUNCTION(net, code) kiln_function(net, #code, code, NULL, NULL, 0)
#define CLOSURE(net, code, ...) kiln_function(net, #code, code, NULL, KILN_VALUES(__VA_ARGS__))
#define TUPLE(net, ...) kiln_tuple(net, KILN_VALUES(__VA_ARGS__))
#define CALL(function, ...) kiln_call(function, KILN_VALUES(__VA_ARGS__))
#define OP(net, name, attributes, ...) kiln_op(net, name, KILN_VALUES(__VA_ARGS__), attributes)
/* Begins a kiln_code, whose arguments are `in`. */
#define CODE(name)                                                                                 \
    static kiln_value *name(                                                                       \
        __attribute__((unused)) kiln_net *net, __attribute__((unused)) void *context,              \
        __attribute__((unused)) kiln_value *const *in, __attribute__((unused)) size_t count)

/* A parameter whose elements all start as `fill`. */
kiln_value *filled_parameter(kiln_net *net, const char *name, kiln_dtype dtype, const char *shape,
                             double fill);

/* Where $KILN_EXPORT_TO names a folder, exports the model there as NAME with each extension in
 * $KILN_EXPORT_AS, for a test that has the real engines. `runs` holds "inI.RUN" and "outI.RUN",
 * and is saved as NAME.npz. */
void export_for_others(const kiln_model *model, const char *name, const kiln_dict *runs);
void note_run(kiln_dict *runs, int run, kiln_tensor *const *inputs, size_t count,
              const kiln_dict *outputs);

#endif
