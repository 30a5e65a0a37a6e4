/* Telling which network a checkpoint holds. There are no rules for it beside the definitions: each
 * candidate is sketched against the checkpoint, and the first that accounts for every tensor wins.
 */
#include <string.h>

#include "zoo/zoo.h"

typedef struct search {
    const kiln_dict *weights;
    kn_checkpoint checkpoint;
    kn_clues clues;
    /* The first pass drops a candidate at its first fault, which keeps opening quick. Only if
     * nothing fits does a second count the faults. */
    bool counts_faults;
    bool wants_native; /* each pass tries the native origins first, and then the others */
    kn_match *best;
} search;

static size_t faults(const kiln_net *sketch) {
    return kn_binder_faults(&sketch->binder, false);
}

static bool is_found(const search *self) {
    return self->best->sketch && !faults(self->best->sketch);
}

static size_t accounted_for(const kn_binder *binder) {
    return binder->checkpoint.count - kn_binder_extra(binder) - binder->misshapen.count;
}

/* The share of all names, the file's and the network's, that fit. A count of faults would favour
 * the smallest network, which has the fewest weights to miss. */
static double nearness(const kiln_net *sketch) {
    const kn_binder *binder = &sketch->binder;
    return ((double)accounted_for(binder) + 0.5 * (double)binder->misshapen.count) /
           (double)(binder->checkpoint.count + binder->missing.count + 1);
}

static bool is_native(const search *self, const kn_origin *origin) {
    for (const char *const *name = self->clues.native_origins; name && *name; name++)
        if (strncmp(origin->name, *name, strlen(*name)) == 0)
            return true;
    return false;
}

static bool is_nearer(const search *self, const kiln_net *sketch) {
    if (sketch->status != KILN_OK)
        return false;
    if (!self->counts_faults || !faults(sketch))
        return !faults(sketch);
    /* Many networks have a "conv1", so a few names in common, with no shape, show nothing. */
    if (!self->clues.wanted && !sketch->binder.matched &&
        2 * sketch->binder.misshapen.count <= self->checkpoint.count)
        return false;
    return !self->best->sketch || nearness(sketch) > nearness(self->best->sketch);
}

static kiln_status try_design(search *self, kn_design design) {
    kn_checkpoint unsettled = self->checkpoint;
    design.family->measure(&design, &unsettled);
    /* Not one of the weights that it measures is there, which spares most candidates a sketch. */
    if (!unsettled.is_settled && !self->counts_faults)
        return KILN_OK;
    kn_net_setup setup = {.weights = self->weights,
                          .is_sketch = true,
                          .stops_at_fault = !self->counts_faults,
                          .index = &self->checkpoint};
    int size = kn_design_picture(&design).size;
    kiln_net *sketch;
    KN_TRY(kn_design_build(&design, setup, size, size, &sketch));
    kiln_status status = sketch->status == KILN_ERROR_MEMORY ? kiln_net_status(sketch) : KILN_OK;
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
    for (const char *const *setting = self->clues.settings; setting && *setting; setting++)
        (void)kn_design_set(&design, (const char *[]){*setting, NULL});
    if (design.origin_is_set)
        return is_native(self, design.origin) == self->wants_native ? try_design(self, design)
                                                                    : KILN_OK;
    for (design.origin = design.family->origins; design.origin->name && !is_found(self);
         design.origin++)
        if (kn_network_has(design.network, design.origin) &&
            is_native(self, design.origin) == self->wants_native)
            KN_TRY(try_design(self, design));
    return KILN_OK;
}

static kiln_status try_networks(search *self) {
    if (self->clues.wanted)
        return try_origins(self, *self->clues.wanted);
    for (const kn_family *const *family = kn_families; *family; family++)
        for (const kn_network *network = (*family)->networks; network->name && !is_found(self);
             network++)
            KN_TRY(try_origins(self, kn_design_of(*family, network)));
    return KILN_OK;
}

static kiln_status try_all(search *self) {
    self->wants_native = true;
    KN_TRY(try_networks(self));
    self->wants_native = false;
    return is_found(self) ? KILN_OK : try_networks(self);
}

static void describe_misfit(const search *self, kn_buffer *text) {
    const kn_match *nearest = self->best;
    size_t count = self->checkpoint.count;
    if (self->clues.wanted)
        kn_buffer_printf(text, "the weights do not fit ");
    else
        kn_buffer_printf(text, "the weights fit no network in the zoo");
    if (nearest->sketch) {
        kn_buffer_printf(text, "%s%s (%s), %s %zu of the %zu tensors:",
                         self->clues.wanted ? "" : "; the nearest is ",
                         nearest->design.network->name, nearest->design.origin->name,
                         "which accounts for", accounted_for(&nearest->sketch->binder), count);
        kn_binder_describe(&nearest->sketch->binder, false, text);
    } else if (count) {
        kn_buffer_printf(text, ": none has a use for any of the %zu tensor%s, such as '%.80s'",
                         count, kn_plural(count), self->checkpoint.entries[0].name);
    } else {
        kn_buffer_printf(text, ": the file holds no tensors");
    }
    if (!self->clues.wanted)
        kn_buffer_printf(text, "\nthe file holds no graph: supply the complete weights of a "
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

/* The length of a name through its first component behind the shared prefix; 0 if that is its last.
 */
static size_t part_length(const kn_checkpoint *checkpoint, const char *name) {
    const char *dot = strchr(name + checkpoint->common_length, '.');
    return dot ? (size_t)(dot + 1 - name) : 0;
}

/* Boyer and Moore's vote: the part that holds most of the tensors, if one does. */
static const char *largest_part(const kn_checkpoint *checkpoint) {
    const char *leader = "";
    for (size_t i = 0, lead = 0; i < checkpoint->count; i++) {
        const char *name = checkpoint->entries[i].name;
        leader = lead ? leader : name;
        size_t length = part_length(checkpoint, leader);
        lead = !lead || (length && strncmp(name, leader, length) == 0) ? lead + 1 : lead - 1;
    }
    return leader;
}

static kiln_status search_part(search *self, kn_arena *arena, kiln_dict *part, const char *prefix,
                               size_t length) {
    for (size_t i = 0; i < self->checkpoint.count; i++) {
        const kn_stored *stored = &self->checkpoint.entries[i];
        if (strncmp(stored->name, prefix, length) == 0)
            KN_TRY(kiln_dict_add(part, stored->name, stored->tensor));
    }
    self->weights = part;
    self->counts_faults = false;
    KN_TRY(kn_checkpoint_index(arena, part, &self->checkpoint));
    return try_all(self);
}

/* A network is often saved beside what trained it, as in "backbone." and "margin.". */
static kiln_status suggest_part(const search *self, kn_arena *arena, kn_buffer *text) {
    const char *prefix = largest_part(&self->checkpoint);
    size_t length = self->checkpoint.count ? part_length(&self->checkpoint, prefix) : 0;
    if (!length)
        return KILN_OK;
    kiln_dict *part;
    KN_TRY(kiln_dict_create(&part));
    kn_match inner = {0};
    search again = *self;
    again.best = &inner;
    kiln_status status = search_part(&again, arena, part, prefix, length);
    if (is_found(&again))
        kn_buffer_printf(text,
                         "\nthe tensors under '%.*s' are %s; to take it alone, leave the others "
                         "out with --drop-prefix",
                         (int)length, prefix, inner.design.network->name);
    kiln_net_free(inner.sketch);
    kiln_dict_free(part);
    return status;
}

static kiln_status refuse(const search *self, kn_arena *arena) {
    kn_buffer text = {0};
    describe_misfit(self, &text);
    const kiln_net *nearest = self->best->sketch;
    if (nearest && !kn_binder_faults(&nearest->binder, true))
        kn_buffer_printf(
            &text,
            "\nif the extra tensors play no part in inference, leave them out with --drop-prefix");
    kiln_status status = suggest_headless(self, &text);
    if (status == KILN_OK)
        status = suggest_part(self, arena, &text);
    if (status == KILN_OK)
        status = kn_buffer_status(&text);
    if (status == KILN_OK)
        status = kn_fail(KILN_ERROR_WEIGHTS, "%s", text.data);
    kn_buffer_free(&text);
    return status;
}

/* Names the other origins that account for every tensor too. */
static kiln_status note_rivals(const search *self, kn_notes *notes) {
    const kn_design *design = &self->best->design;
    for (const kn_origin *other = design->family->origins; other->name; other++) {
        if (other == design->origin || !kn_network_has(design->network, other))
            continue;
        kn_match match = {0};
        search again = *self;
        again.best = &match;
        again.counts_faults = false;
        kn_design rival = *design;
        rival.origin = other;
        kiln_status status = try_design(&again, rival);
        bool fits = is_found(&again);
        kiln_net_free(match.sketch);
        KN_TRY(status);
        bool format_decides = is_native(self, design->origin) && !is_native(self, other);
        if (fits)
            KN_TRY(KN_NOTE(notes, "assumed origin %s%s; %s uses the same names (--set origin=%s)",
                           design->origin->name, format_decides ? " from the file's format" : "",
                           other->name, other->name));
    }
    return KILN_OK;
}

static kiln_status note_assumptions(const search *self, kn_notes *notes) {
    const kn_design *design = &self->best->design;
    if (!self->clues.wanted)
        KN_TRY(KN_NOTE(notes,
                       "recognised %s from names and shapes; these cannot show changed strides, "
                       "padding or activations, so the usual ones are assumed",
                       design->network->name));
    if (design->family->explain)
        KN_TRY(design->family->explain(design, &self->best->sketch->binder.checkpoint, notes));
    return design->origin_is_set ? KILN_OK : note_rivals(self, notes);
}

static kiln_status run(search *self, kn_arena *arena, kn_notes *notes) {
    KN_TRY(kn_checkpoint_index(arena, self->weights, &self->checkpoint));
    KN_TRY(try_all(self));
    self->counts_faults = true;
    if (!is_found(self))
        KN_TRY(try_all(self));
    if (self->best->sketch)
        KN_TRY(kn_design_set(&self->best->design, self->clues.settings));
    return is_found(self) ? note_assumptions(self, notes) : refuse(self, arena);
}

kiln_status kn_zoo_recognise(const kiln_dict *weights, const kn_clues *clues, kn_notes *notes,
                             kn_match *match) {
    *match = (kn_match){0};
    kn_arena arena = {0};
    search self = {.weights = weights, .clues = *clues, .best = match};
    kiln_status status = run(&self, &arena, notes);
    kn_arena_free(&arena);
    return status;
}
