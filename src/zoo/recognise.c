/* Telling which network a checkpoint holds. There are no rules for it beside the definitions: each
 * candidate is sketched against the checkpoint, and the first that accounts for every tensor wins.
 */
#include "zoo/zoo.h"

typedef struct search {
    const kiln_dict *weights;
    kn_checkpoint checkpoint;
    const kn_design *wanted;
    const char *const *settings;
    /* The first pass drops a candidate at its first fault, which keeps opening quick. Only if
     * nothing fits does a second count the faults. */
    bool counts_faults;
    kn_match *best;
} search;

static size_t faults(const kiln_net *sketch) {
    return kn_binder_faults(&sketch->binder, false);
}

static bool is_found(const search *self) {
    return self->best->sketch && !faults(self->best->sketch);
}

static bool is_nearer(const search *self, const kiln_net *sketch) {
    if (sketch->status != KILN_OK)
        return false;
    if (!self->counts_faults)
        return !faults(sketch);
    if (!self->wanted && sketch->binder.matched + sketch->binder.misshapen.count == 0)
        return false;
    return !self->best->sketch || faults(sketch) < faults(self->best->sketch);
}

static kiln_status try_design(search *self, kn_design design) {
    kn_checkpoint unsettled = self->checkpoint;
    design.family->measure(&design, &unsettled);
    kn_net_setup setup = {
        .weights = self->weights, .is_sketch = true, .stops_at_fault = !self->counts_faults};
    int size = kn_design_picture(&design).size;
    kiln_net *sketch;
    KN_TRY(kn_design_build(&design, setup, size, size, &sketch));
    kiln_status status = sketch->status == KILN_ERROR_MEMORY ? kn_net_status(sketch) : KILN_OK;
    if (is_nearer(self, sketch)) {
        kiln_net_free(self->best->sketch);
        *self->best = (kn_match){design, sketch};
    } else {
        kiln_net_free(sketch);
    }
    return status;
}

static kiln_status try_origins(search *self, kn_design design) {
    /* A setting that a candidate does not know must not rule it out, or a misspelt key would read
     * as weights that fit nothing. The winner takes the settings again, strictly. */
    for (const char *const *setting = self->settings; setting && *setting; setting++)
        (void)kn_design_set(&design, (const char *[]){*setting, NULL});
    if (design.origin_is_set)
        return try_design(self, design);
    for (design.origin = design.family->origins; design.origin->name && !is_found(self);
         design.origin++)
        if (kn_network_has(design.network, design.origin))
            KN_TRY(try_design(self, design));
    return KILN_OK;
}

static kiln_status try_networks(search *self) {
    if (self->wanted)
        return try_origins(self, *self->wanted);
    for (const kn_family *const *family = kn_families; *family; family++)
        for (const kn_network *network = (*family)->networks; network->name && !is_found(self);
             network++)
            KN_TRY(try_origins(self, kn_design_of(*family, network)));
    return KILN_OK;
}

static void describe_misfit(const search *self, kn_buffer *text) {
    const kn_match *nearest = self->best;
    size_t count = self->checkpoint.count;
    if (self->wanted)
        kn_buffer_printf(text, "the weights do not fit ");
    else
        kn_buffer_printf(text, "the weights fit no network in the zoo");
    if (nearest->sketch) {
        kn_buffer_printf(
            text, "%s%s (%s), %s %zu of the %zu tensors:", self->wanted ? "" : "; the nearest is ",
            nearest->design.network->name, nearest->design.origin->name, "which accounts for",
            nearest->sketch->binder.matched + nearest->sketch->binder.ignored, count);
        kn_binder_describe(&nearest->sketch->binder, false, text);
    } else if (count) {
        kn_buffer_printf(text, ": none has a use for any of the %zu tensor%s, such as '%.80s'",
                         count, kn_plural(count), self->checkpoint.entries[0].name);
    } else {
        kn_buffer_printf(text, ": the file holds no tensors");
    }
    if (!self->wanted)
        kn_buffer_printf(text, "\na checkpoint holds no graph: supply the complete weights of a "
                               "network that `netkiln zoo` lists, or the model as an ONNX file");
}

/* Backbones are often saved without their head, but so are damaged files: the user decides. */
static kiln_status suggest_headless(const search *self, kn_buffer *text) {
    if (!self->best->sketch)
        return KILN_OK;
    kn_match headless = {0};
    search again = *self;
    again.best = &headless;
    kn_design design = self->best->design;
    KN_TRY(kn_design_set(&design, (const char *[]){"classes=0", NULL}));
    kiln_status status = try_design(&again, design);
    if (is_found(&again))
        kn_buffer_printf(text,
                         "\nif the head was left out on purpose, say so with --set classes=0");
    kiln_net_free(headless.sketch);
    return status;
}

static kiln_status refuse(const search *self) {
    kn_buffer text = {0};
    describe_misfit(self, &text);
    kiln_status status = suggest_headless(self, &text);
    if (status == KILN_OK)
        status = kn_buffer_status(&text);
    if (status == KILN_OK)
        status = kn_fail(KILN_ERROR_WEIGHTS, "%s", text.data);
    kn_buffer_free(&text);
    return status;
}

static kiln_status note_assumptions(const search *self, kn_notes *notes) {
    const kn_design *design = &self->best->design;
    if (!self->wanted)
        KN_TRY(KN_NOTE(notes,
                       "recognised %s from names and shapes; these cannot show changed strides, "
                       "padding or activations, so the usual ones are assumed",
                       design->network->name));
    if (design->family->explain)
        KN_TRY(design->family->explain(design, &self->best->sketch->binder.checkpoint, notes));
    if (design->origin_is_set)
        return KILN_OK;
    for (const kn_origin *other = design->origin + 1; other->name; other++)
        if (kn_network_has(design->network, other) && other->layout == design->origin->layout &&
            other->conventions == design->origin->conventions)
            KN_TRY(KN_NOTE(notes, "assumed origin %s; %s uses the same names (--set origin=%s)",
                           design->origin->name, other->name, other->name));
    return KILN_OK;
}

static kiln_status run(search *self, kn_arena *arena, kn_notes *notes) {
    KN_TRY(kn_checkpoint_index(arena, self->weights, &self->checkpoint));
    KN_TRY(try_networks(self));
    self->counts_faults = true;
    if (!is_found(self))
        KN_TRY(try_networks(self));
    if (self->best->sketch)
        KN_TRY(kn_design_set(&self->best->design, self->settings));
    return is_found(self) ? note_assumptions(self, notes) : refuse(self);
}

kiln_status kn_zoo_recognise(const kiln_dict *weights, const kn_design *wanted,
                             const char *const *settings, kn_notes *notes, kn_match *match) {
    *match = (kn_match){0};
    kn_arena arena = {0};
    search self = {.weights = weights, .wanted = wanted, .settings = settings, .best = match};
    kiln_status status = run(&self, &arena, notes);
    kn_arena_free(&arena);
    return status;
}
