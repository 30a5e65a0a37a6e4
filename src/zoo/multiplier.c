#include "zoo/multiplier.h"

#include "base/util.h"

int64_t kn_scale_to_eights(int channels, double width) {
    double exact = channels * width;
    int64_t rounded = KN_MAX(8, (int64_t)(exact + 4) / 8 * 8);
    return (double)rounded < 0.9 * exact ? rounded + 8 : rounded;
}

int64_t kn_scale_down(int channels, double width) {
    return KN_MAX(1, (int64_t)(channels * width));
}

static size_t unexplained(const kn_scaled_layer *layers, size_t count, double width) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += layers[i].seen && layers[i].seen != layers[i].scaling(layers[i].channels, width);
    return total;
}

void kn_offer_width(kn_design *design, int option, const kn_scaled_layer *layers, size_t count) {
    if (design->is_set[option])
        return;
    /* The finest step is below 1/1024, so that it reaches every width of a 1024-channel layer. */
    static const int steps[] = {4, 20, 100, 1000, 10000};
    double best = 1, most = design->family->options[option].most;
    size_t fewest = unexplained(layers, count, best);
    for (size_t i = 0; i < KN_COUNT_OF(steps); i++)
        for (int step = 1; step <= most * steps[i] && fewest; step++) {
            double width = (double)step / steps[i];
            size_t left = unexplained(layers, count, width);
            if (left < fewest) {
                best = width;
                fewest = left;
            }
        }
    kn_design_offer(design, option, best);
}
