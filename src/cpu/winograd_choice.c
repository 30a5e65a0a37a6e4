/* Choosing between the forms of Winograd's algorithm and the direct one, by estimated cycles. */
#include "cpu/conv.h"
#include "cpu/sparse.h"

/* Cycles for products of so many rows with so many weights. Fetching overlaps with arithmetic, but
 * not perfectly. */
static double product_cycles(const kn_kernels *kernels, double rows, double weights) {
    const double floats_fetched_per_cycle = 1.25; /* by one core, from memory */
    double arithmetic = rows * weights / (2 * kernels->lanes);
    double fetching = weights / floats_fetched_per_cycle;
    return KN_MAX(arithmetic, fetching) + 0.25 * KN_MIN(arithmetic, fetching);
}

static bool suits_winograd(const kn_window_axis *axis) {
    return axis->stride == 1 && axis->dilation == 1;
}

/* Transforming the weights costs about what it saves on a few images. */
static bool repays_transform(const kn_cpu *cpu, const kn_conv *conv) {
    const int64_t images = 4;
    return cpu->expected_runs == 0 || cpu->expected_runs >= kn_ceil_div(images, conv->batch);
}

const kn_winograd_form *kn_choose_winograd(const kn_cpu *cpu, const kn_conv *conv) {
    const kn_kernels *kernels = cpu->kernels;
    const kn_filter *filter = &conv->filter;
    if (!cpu->may_reorder || !repays_transform(cpu, conv) || filter->groups > 1 ||
        !suits_winograd(&conv->height) || !suits_winograd(&conv->width))
        return NULL;
    const double cycles_per_input_vector = 6, cycles_per_output_vector = 8;
    const double cycles_per_pooled_vector = 16; /* written, read again and compared */
    double pairs = (double)filter->inputs * (double)kn_round_up(filter->outputs, kernels->lanes);
    double input_vectors = (double)kn_ceil_div(filter->inputs, kernels->lanes);
    double output_vectors = (double)kn_ceil_div(filter->outputs, kernels->lanes);
    double pixels = (double)(conv->batch * conv->height.output * conv->width.output);
    double pooling = conv->pools ? cycles_per_pooled_vector * pixels * output_vectors : 0;
    /* A ReLU is taken to leave half of its values, and skipping the others is not free. */
    double direct_share =
        kn_may_skip_zeros(cpu, conv) ? KN_MIN(0.5 / kernels->sparse_density, 1) : 1;
    double least =
        product_cycles(kernels, pixels * direct_share, (double)filter->taps * pairs) + pooling;
    const kn_winograd_form *best = NULL;
    for (const kn_winograd_form *form = kernels->winograd;
         form < kernels->winograd + KN_WINOGRAD_FORMS; form++) {
        if (conv->height.kernel != form->down.taps || conv->width.kernel != form->across.taps)
            continue;
        double points = (double)kn_winograd_points(form);
        double tiles = (double)(conv->batch * kn_ceil_div(conv->height.output, form->down.tile) *
                                kn_ceil_div(conv->width.output, form->across.tile));
        double cycles = product_cycles(kernels, tiles, points * pairs) +
                        tiles * points *
                            (cycles_per_input_vector * input_vectors +
                             cycles_per_output_vector * output_vectors) +
                        (kn_winograd_can_pool(form) ? 0 : pooling);
        if (cycles < least) {
            least = cycles;
            best = form;
        }
    }
    return best;
}
