/* Formats under damage and failing allocations. What the files mean is tested against the real
 * tools, in tests/python. */
#include "damage.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"
#include "formats/formats.h"
#include "formats/wire/protobuf.h"
#include "formats/wire/zip.h"

static char folder[] = "/tmp/netkiln-formats-XXXXXX";

static int enter_folder(void **state) {
    (void)state;
    return !mkdtemp(folder) || chdir(folder) != 0;
}

/* Fails if a test, or the library, left a file behind. */
static int leave_folder(void **state) {
    (void)state;
    return rmdir(folder);
}

static kn_value *constant(kn_graph *graph, const char *name, kiln_tensor *tensor) {
    kn_value *value;
    assert_ok(kn_graph_add_constant(graph, name, tensor, &value));
    kiln_tensor_release(tensor);
    return value;
}

static kn_value *apply(kn_graph *graph, const kn_op *op, const kn_attrs *attrs, kn_value *a,
                       kn_value *b) {
    kn_value *result;
    assert_ok(kn_graph_add_node(graph, "layer", op, attrs, (kn_value *[]){a, b}, 2, &result));
    return result;
}

/* Every node and constant has the same name. */
static kn_graph *small_graph(void) {
    kn_graph *graph;
    kn_value *x;
    kn_type type = type_of(KILN_FLOAT32, "1,2,5,5");
    assert_ok(kn_graph_create("small", &graph));
    assert_ok(kn_symbols_intern(&graph->symbols, &graph->arena, "batch", &type.dims[0]));
    assert_ok(kn_graph_add_input(graph, "x", &type, &x));
    assert_ok(kn_graph_set_metadata(graph, "key", "value"));
    kn_attrs pool = {.window = {.kernel_shape = {2, {2, 2}}, .auto_pad = KN_PAD_SAME_UPPER}};
    x = apply(graph, &kn_op_conv, NULL, x, constant(graph, "layer", random_tensor("4,2,3,3", 1)));
    x = apply(graph, &kn_op_hard_swish, NULL, x, NULL);
    x = apply(graph, &kn_op_max_pool, &pool, x, NULL);
    x = apply(graph, &kn_op_reduce_mean, NULL, x,
              constant(graph, "layer", tensor_of(KILN_INT64, "2", 2, 3)));
    x = apply(graph, &kn_op_reshape, NULL, x,
              constant(graph, "layer", tensor_of(KILN_INT64, "3", 0, 2, -1)));
    x = apply(graph, &kn_op_softmax, &(kn_attrs){.axis = 1}, x, NULL);
    assert_ok(kn_graph_add_output(graph, "y", x));
    assert_ok(kn_graph_add_output(graph, "again", x));
    return graph;
}

static kiln_dict *small_dict(size_t count) {
    kiln_tensor *tensors[] = {random_tensor("2,3", 1), tensor_of(KILN_UINT8, "3", 1, 2, 3),
                              tensor_of(KILN_INT64, "", -7)};
    kiln_dict *dict;
    assert_ok(kiln_dict_create(&dict));
    for (size_t i = 0; i < KN_COUNT_OF(tensors); i++) {
        if (i < count)
            assert_ok(kiln_dict_add(dict, (const char *[]){"w", "bytes", "step"}[i], tensors[i]));
        kiln_tensor_release(tensors[i]);
    }
    return dict;
}

static kiln_status write_either(const char *path, const kn_graph *graph, const kiln_dict *dict) {
    if (!kn_path_has_extension(path, ".onnx"))
        return kiln_dict_save(dict, path);
    kn_writer writer;
    kiln_status status = kn_writer_open(&writer, path);
    if (status == KILN_OK)
        status = kn_write_graph(graph, &(kn_write_options){.opset = 13}, &writer);
    if (status == KILN_OK)
        status = kn_writer_commit(&writer);
    kn_writer_close(&writer);
    return status;
}

static kn_file *take_file(const char *path) {
    kn_file *mapped;
    assert_ok(kn_file_map(path, &mapped));
    kn_file *file = file_of(mapped->data, mapped->size);
    kn_file_release(mapped);
    assert_int_equal(unlink(path), 0);
    return file;
}

static kn_file *sample(const char *path) {
    kn_graph *graph = small_graph();
    kiln_dict *dict = small_dict(kn_path_has_extension(path, ".npy") ? 1 : 3);
    assert_ok(write_either(path, graph, dict));
    kn_graph_release(graph);
    kiln_dict_free(dict);
    return take_file(path);
}

static void append_number(kn_buffer *buffer, uint64_t value, size_t size) {
    kn_buffer_append(buffer, &value, size);
}

/* One deflated array, in an archive that is laid out by hand. */
static kn_file *deflated_sample(void) {
    kn_file *array = sample("a.npy");
    uint8_t wrapped[512];
    uLongf size = sizeof wrapped;
    assert_int_equal(compress(wrapped, &size, array->data, array->size), Z_OK);
    size -= 6; /* zlib's own header and checksum */
    kn_buffer description = {0}, zip = {0};
    kn_buffer_append(&description, "\x14\0\0\0\x08\0\0\0\0\0", 10);
    append_number(&description, crc32_z(0, array->data, array->size), 4);
    append_number(&description, size, 4);
    append_number(&description, array->size, 4);
    append_number(&description, 5, 4);
    kn_buffer_append(&zip, KN_ZIP_LOCAL, 4);
    kn_buffer_append(&zip, description.data, description.size);
    kn_buffer_append(&zip, "w.npy", 5);
    kn_buffer_append(&zip, wrapped + 2, size);
    size_t directory = zip.size;
    kn_buffer_append(&zip, KN_ZIP_CENTRAL "\x14\0", 6);
    kn_buffer_append(&zip, description.data, description.size);
    kn_buffer_append(&zip, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0w.npy", 19);
    kn_buffer_append(&zip, KN_ZIP_END "\0\0\0\0\1\0\1\0", 12);
    append_number(&zip, KN_ZIP_CENTRAL_SIZE + 5, 4);
    append_number(&zip, directory, 6);
    kn_file *file = file_of(zip.data, zip.size);
    kn_buffer_free(&description);
    kn_buffer_free(&zip);
    free_file(array);
    return file;
}

static const char *const paths[] = {"a.onnx", "a.safetensors", "a.npy",
                                    "a.npz",  "a.pdparams",    "a.ckpt"};

static void for_each_sample(void (*check)(kn_file *file)) {
    for (size_t i = 0; i <= KN_COUNT_OF(paths); i++) {
        kn_file *file = i < KN_COUNT_OF(paths) ? sample(paths[i]) : deflated_sample();
        check(file);
        free_file(file);
    }
}

static void truncate_everywhere(kn_file *whole) {
    assert_ok(read_all(whole));
    if (strcmp(kn_format_of(whole)->name, "ckpt") == 0) /* see test_checkpoint_files.c */
        return;
    for (size_t size = 0; size < whole->size; size++) {
        kn_file *file = file_of(whole->data, size);
        assert_fails(read_all(file), KILN_ERROR_FORMAT, size ? "truncated" : "empty");
        free_file(file);
    }
}

static void a_file_cut_at_any_length_is_called_truncated(void **state) {
    (void)state;
    for_each_sample(truncate_everywhere);
}

static void a_changed_byte_is_read_or_refused(void **state) {
    (void)state;
    for_each_sample(flip_everywhere);
}

static void any_allocation_of_a_reader_may_fail(void **state) {
    (void)state;
    for_each_sample(starve_reader);
}

static void any_allocation_of_a_writer_may_fail(void **state) {
    (void)state;
    kn_graph *graph = small_graph();
    kiln_dict *dict = small_dict(1);
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kiln_status status = KILN_ERROR_MEMORY;
        for (int allowed = 0; status != KILN_OK; allowed++) {
            allocations_left = allowed;
            kn_alloc_set_hook(fail_one);
            status = write_either(paths[i], graph, dict);
            kn_alloc_set_hook(NULL);
            assert_int_equal(status, allocations_left < 0 ? KILN_ERROR_MEMORY : KILN_OK);
            assert_int_equal(unlink(paths[i]) == 0, status == KILN_OK);
        }
    }
    kn_graph_release(graph);
    kiln_dict_free(dict);
}

static void onnx_weights_are_mapped_and_aligned(void **state) {
    (void)state;
    kn_file *file = sample("a.onnx");
    kn_graph *graph;
    assert_ok(kn_read_graph(file, &graph));
    const uint8_t *weights = graph->nodes.items[0]->inputs[1]->constant->data;
    assert_true(weights > file->data && weights < file->data + file->size);
    assert_int_equal((weights - file->data) % 64, 0);
    assert_string_equal(kn_graph_metadata(graph, "key"), "value");
    assert_string_equal(kn_type_text(&graph->outputs.items[1].value->type, &graph->symbols).text,
                        "float32[batch,2,2]");
    kn_graph_release(graph);
    free_file(file);
}

static void onnx_refuses_an_output_with_the_name_of_another_input(void **state) {
    (void)state;
    kn_graph *graph = small_graph();
    assert_ok(kn_graph_add_output(graph, "x", graph->outputs.items[0].value));
    assert_fails(write_either("a.onnx", graph, NULL), KILN_ERROR_UNSUPPORTED, "both named 'x'");
    kn_graph_release(graph);
}

/* The bytes are worked out by hand from protobuf's encoding guide. */
static void protobuf_is_encoded_as_specified(void **state) {
    (void)state;
    kn_pb_writer writer = {0};
    kn_pb_mark mark = kn_pb_begin(&writer, KN_PB_BYTES(3));
    kn_pb_put_int(&writer, KN_PB_VARINT(1), 150);
    kn_pb_end(&writer, mark);
    kn_pb_put_int(&writer, KN_PB_VARINT(16), -2);
    mark = kn_pb_begin_pinned(&writer, KN_PB_BYTES(1));
    kn_pb_put_float(&writer, KN_PB_FIXED32(2), 1);
    kn_pb_end(&writer, mark);
    static const char expected[] = "\x1A\x03\x08\x96\x01"
                                   "\x80\x01\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01"
                                   "\x0A\x85\x80\x80\x80\x00\x15\x00\x00\x80\x3F";
    assert_int_equal(kn_pb_size(&writer), sizeof expected - 1);
    assert_memory_equal(writer.copied.data, expected, sizeof expected - 1);
    kn_pb_free(&writer);
}

static void repeated_numbers_may_be_packed_or_not(void **state) {
    (void)state;
    static const uint8_t message[] = {0x20, 3, 0x08, 9, 0x22, 0, 0x22, 3, 0x8E, 0x02, 5, 0x20, 6};
    int64_t values[3];
    size_t count;
    assert_ok(
        kn_pb_read_ints((kn_bytes){message, sizeof message}, KN_PB_VARINT(4), values, 3, &count));
    assert_int_equal(count, 4);
    assert_memory_equal(values, ((int64_t[]){3, 270, 5}), sizeof values);
    assert_fails(kn_pb_read_ints((kn_bytes){message, 9}, KN_PB_VARINT(4), values, 3, &count),
                 KILN_ERROR_FORMAT, "runs past the end");
}

static void a_header_length_may_look_like_another_format(void **state) {
    (void)state;
    static const char *const starts[] = {"\x08\x03\0\0\0\0\0\0{", "\x80\x02\0\0\0\0\0\0{",
                                         "{ \0\0\0\0\0\0{", "\x1F\x8B\x08\0\0\0\0\0{"};
    for (size_t i = 0; i < KN_COUNT_OF(starts); i++) {
        kn_file *file = file_of(starts[i], 9);
        assert_string_equal(kn_format_of(file)->name, "safetensors");
        free_file(file);
    }
}

static void the_extension_chooses_the_writer(void **state) {
    (void)state;
    const kn_format *format;
    assert_ok(kn_format_for_path("Model.ONNX", &format));
    assert_string_equal(format->name, "onnx");
    assert_fails(kn_format_for_path("model.bin", &format), KILN_ERROR_UNSUPPORTED, ".npy .onnx");
}

static void a_dictionary_holds_two_million_tensors(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("too slow where each name is a block of its own\n");
    skip();
#endif
    kiln_dict *dict;
    kiln_tensor *tensor = tensor_of(KILN_INT8, "", 1);
    assert_ok(kiln_dict_create(&dict));
    for (int i = 0; i < 2000000; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        assert_ok(kiln_dict_add(dict, name, tensor));
    }
    assert_fails(kiln_dict_add(dict, "", tensor), KILN_ERROR_UNSUPPORTED, "more than 2000000");
    kiln_dict_free(dict);
    kiln_tensor_release(tensor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_cut_at_any_length_is_called_truncated),
        cmocka_unit_test(a_changed_byte_is_read_or_refused),
        cmocka_unit_test(any_allocation_of_a_reader_may_fail),
        cmocka_unit_test(any_allocation_of_a_writer_may_fail),
        cmocka_unit_test(onnx_weights_are_mapped_and_aligned),
        cmocka_unit_test(onnx_refuses_an_output_with_the_name_of_another_input),
        cmocka_unit_test(protobuf_is_encoded_as_specified),
        cmocka_unit_test(repeated_numbers_may_be_packed_or_not),
        cmocka_unit_test(a_header_length_may_look_like_another_format),
        cmocka_unit_test(the_extension_chooses_the_writer),
        cmocka_unit_test(a_dictionary_holds_two_million_tensors),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
