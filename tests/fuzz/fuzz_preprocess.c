/* From settings and a picture to a tensor. The input is JSON, which is read as a model's metadata
 * or else as timm's configuration, and may add the user's `settings` and the model's `input` shape.
 * Its side file is read as a picture, and as an EXIF block. */
#include <math.h>
#include <string.h>

#include "base/budget.h"
#include "base/memory.h"
#include "base/util.h"
#include "mutate.h"
#include "tensor/tensor.h"
#include "vision/preprocess.h"

enum { MOST_SETTINGS = 16, MOST_PIXELS = 64 * 64 };

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    size_t side = fuzz_main_size(data, size) + strlen(FUZZ_SIDE_MARK);
    if (side < size && size <= room && seed % 3 == 0)
        return side + LLVMFuzzerMutate(data + side, size - side, room - side);
    return fuzz_mutate_json(data, size, room, seed);
}

static kiln_status apply_settings(const json_t *root, kn_preprocess *steps) {
    const json_t *list = json_object_get(root, "settings"), *shape = json_object_get(root, "input");
    const char *settings[MOST_SETTINGS + 1] = {0};
    for (size_t i = 0; i < MOST_SETTINGS; i++)
        settings[i] = json_string_value(json_array_get(list, i));
    kn_type input = {KILN_FLOAT32, (int)KN_MIN(json_array_size(shape), KN_MAX_RANK)};
    for (int i = 0; i < input.rank; i++)
        input.dims[i] = KN_MAX(json_integer_value(json_array_get(shape, (size_t)i)), -1);
    if (list)
        return kn_preprocess_set(steps, settings, &input);
    KN_REQUIRE(steps->channels, KILN_ERROR_ARGUMENT, "there is no preprocessing");
    return shape ? kn_preprocess_adapt(steps, input.dims[2], input.dims[3]) : KILN_OK;
}

static kiln_status read_steps(kn_arena *arena, const uint8_t *data, size_t size,
                              kn_preprocess *steps) {
    json_t *root;
    const char *text = kn_arena_strndup(arena, (const char *)data, size);
    KN_TRY(text ? kn_json_parse(arena, text, size, &root) : KILN_ERROR_MEMORY);
    *steps = (kn_preprocess){0};
    if (json_object_get(root, "version"))
        KN_TRY(kn_preprocess_from_json(text, steps));
    else if (json_object_get(root, "input_size"))
        KN_TRY(kn_preprocess_from_timm(root, steps));
    return apply_settings(root, steps);
}

/* An export writes the steps into the model, so they must be readable again. */
static void write_and_read(const kn_preprocess *steps) {
    char *text;
    kn_preprocess again;
    if (kn_preprocess_to_json(steps, &text) || kn_preprocess_from_json(text, &again))
        fuzz_fail("accepted steps do not survive as metadata: %s", kiln_last_error());
    kn_free(text);
}

static void prepare(const kn_preprocess *steps, const uint8_t *picture, size_t size) {
    kiln_tensor *tensor;
    fuzz_ration_memory(1 << 20, 16 << 20);
    if (kn_preprocess_file(steps, fuzz_write("picture", picture, size).text, &tensor))
        return;
    for (size_t i = 0; i < kiln_tensor_count(tensor); i++)
        if (!isfinite(((const float *)tensor->data)[i]))
            fuzz_fail("a prepared picture is not finite");
    kiln_tensor_release(tensor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t length = fuzz_main_size(data, size);
    size_t side = KN_MIN(length + strlen(FUZZ_SIDE_MARK), size);
    int64_t held = kn_budget_held();
    (void)kn_exif_orientation(data + side, size - side);
    kn_arena arena = {0};
    kn_preprocess steps;
    fuzz_expect_memory_below(16 << 20);
    if (read_steps(&arena, data, length, &steps) == KILN_OK) {
        write_and_read(&steps);
        if (steps.height * steps.width <= MOST_PIXELS)
            prepare(&steps, data + side, size - side);
    }
    kn_arena_free(&arena);
    if (kn_budget_held() != held)
        fuzz_fail("the count of memory moved by %lld bytes", (long long)(kn_budget_held() - held));
    return 0;
}
