#include "hub/listing.h"

#include <dirent.h>
#include <errno.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/limits.h"
#include "hub/names.h"

static kiln_status collect(void *context, const kn_http_reply *reply, const void *data,
                           size_t size) {
    (void)reply;
    kn_buffer *body = context;
    KN_REQUIRE(body->size + size <= KN_MAX_LISTING_BYTES, KILN_ERROR_FORMAT,
               "the list of files is longer than the limit of %d bytes", KN_MAX_LISTING_BYTES);
    kn_buffer_append(body, data, size);
    return kn_buffer_status(body);
}

kiln_status kn_hub_list_remote(kn_arena *arena, kn_http *http, const char *url,
                               kn_hub_names *names) {
    kn_buffer body = {0};
    kn_http_reply reply = {0};
    kiln_status status;
    int failures = 0;
    do {
        body.size = 0;
        status = kn_http_get(http, url, 0, collect, &body, &reply);
    } while (status == KILN_ERROR_DOWNLOAD && kn_http_back_off(&reply, ++failures));
    json_t *root = NULL;
    if (status == KILN_OK)
        status = kn_json_parse(arena, kn_buffer_text(&body), body.size, &root);
    kn_buffer_free(&body);
    if (status != KILN_OK)
        return status == KILN_ERROR_MEMORY || reply.transient ? status : KILN_OK;
    const json_t *files = json_object_get(root, "siblings");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name =
            json_string_value(json_object_get(json_array_get(files, i), "rfilename"));
        if (name && kn_hub_is_relative_path(name))
            KN_TRY(KN_PUSH(arena, names, name));
    }
    return KILN_OK;
}

kiln_status kn_hub_list_cached(kn_arena *arena, const char *folder, kn_hub_names *names) {
    DIR *stream = opendir(folder);
    KN_REQUIRE(stream || errno != ENOMEM, KILN_ERROR_MEMORY, "out of memory");
    if (!stream)
        return KILN_OK;
    kiln_status status = KILN_OK;
    for (const struct dirent *entry; status == KILN_OK && (entry = readdir(stream));) {
        if (!kn_hub_is_relative_path(entry->d_name))
            continue;
        const char *name = kn_arena_strdup(arena, entry->d_name);
        status = name ? KN_PUSH(arena, names, name) : KILN_ERROR_MEMORY;
    }
    closedir(stream);
    return status;
}
