#include "zoo/family.h"

#include <ctype.h>
#include <string.h>

kiln_value *kn_conv_norm(const kn_design *design, kiln_value *x, kn_unit unit,
                         const kiln_conv_options *options, float gain) {
    kiln_conv_options conv = *options;
    conv.padding = conv.kernel / 2;
    conv.padding_w = conv.kernel_w == 1 ? KILN_NO_PADDING : conv.kernel_w / 2;
    x = kn_conv2d(x, unit.conv, &conv, design->origin->auto_pad);
    return kn_batch_norm(x, unit.norm, design->origin->epsilon, gain);
}

kiln_value *kn_conv_norm_act(const kn_design *design, kiln_value *x, kn_unit unit,
                             const kiln_conv_options *options) {
    return design->origin->activation(kn_conv_norm(design, x, unit, options, KN_GAIN_ACTIVATED));
}

kiln_value *kn_classify(const kn_design *design, kiln_value *x, const char *name) {
    int64_t classes = (int64_t)design->values[KN_OPTION_CLASSES];
    x = kiln_flatten(kiln_global_avg_pool(x));
    return classes ? kiln_dense(x, name, KILN_DENSE(.features = classes)) : x;
}

kn_name kn_place_name(const char *pattern, kn_block_place place) {
    kn_name name = {""};
    const size_t room = sizeof name.text - sizeof "-2147483648";
    for (size_t length = 0; *pattern && length < room; pattern++) {
        if (*pattern != '$') {
            name.text[length++] = *pattern;
            continue;
        }
        int letter = (unsigned char)*++pattern, kind = tolower(letter);
        int number = kind == 's' ? place.stage : kind == 'i' ? place.index : place.serial;
        length += (size_t)snprintf(name.text + length, sizeof name.text - length, "%d",
                                   number + (letter != kind));
    }
    return name;
}

static const kn_stored *find(kn_checkpoint *checkpoint, const char *layer, const char *leaf) {
    char name[2 * sizeof(kn_name)];
    (void)snprintf(name, sizeof name, "%s.%s", layer, leaf);
    return kn_checkpoint_find(checkpoint, name);
}

bool kn_has_weight(kn_checkpoint *checkpoint, const char *layer, const char *leaf) {
    return find(checkpoint, layer, leaf) != NULL;
}

int64_t kn_measure(kn_checkpoint *checkpoint, const char *layer, const char *leaf, int axis) {
    const kn_stored *stored = find(checkpoint, layer, leaf);
    return stored && axis < stored->tensor->type.rank ? stored->tensor->type.dims[axis] : 0;
}

void kn_design_offer(kn_design *design, int option, double value) {
    const kn_option *row = &design->family->options[option];
    bool is_valid =
        row->is_flag || row->words || (value > 0 && value >= row->least && value <= row->most);
    if (is_valid && !design->is_set[option])
        design->values[option] = value;
}

void kn_measure_ends(kn_design *design, kn_checkpoint *checkpoint, const char *stem,
                     const char *head) {
    const kn_conventions *leaves = design->origin->conventions;
    kn_design_offer(design, KN_OPTION_IN_CHANNELS,
                    (double)kn_measure(checkpoint, stem, leaves->weight, 1));
    /* The bias goes first, because it cannot have been saved the wrong way round. */
    int64_t classes = kn_measure(checkpoint, head, leaves->bias, 0);
    if (!classes)
        classes = kn_measure(checkpoint, head, leaves->weight, leaves->dense_is_transposed);
    kn_design_offer(design, KN_OPTION_CLASSES, (double)classes);
}
