#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[KN_MESSAGE_SIZE];

const char *kiln_last_error(void) {
    return message;
}

const char *kiln_version(void) {
    return KN_VERSION;
}

/* Goes through a copy, because any of the pieces may be the current message. */
static void compose(const char *before, const char *separator, const char *after,
                    const char *format, va_list arguments) {
    char text[KN_MESSAGE_SIZE];
    size_t length = (size_t)snprintf(text, sizeof text, "%s", before);
    if (length < sizeof text)
        length += (size_t)vsnprintf(text + length, sizeof text - length, format, arguments);
    if (length < sizeof text)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s", separator, after);
    if (length >= sizeof text) {
        size_t cut = sizeof text - sizeof "...";
        while (cut > 0 && (text[cut] & 0xC0) == 0x80) /* never inside a UTF-8 character */
            cut--;
        memcpy(text + cut, "...", sizeof "...");
    }
    memcpy(message, text, strlen(text) + 1);
}

void kn_error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose("", "", "", format, arguments);
    va_end(arguments);
}

void kn_error_prepend(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose("", ": ", message, format, arguments);
    va_end(arguments);
}

void kn_error_append(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(message, "", "", format, arguments);
    va_end(arguments);
}

kiln_status kn_options_read(void *ours, size_t our_size, const void *theirs) {
    memset(ours, 0, our_size);
    if (!theirs)
        return KILN_OK;
    size_t their_size = *(const size_t *)theirs;
    KN_REQUIRE(their_size >= sizeof(size_t) && their_size <= 4096, KILN_ERROR_ARGUMENT,
               "an options struct must begin with its own size; set `struct_size`");
    for (size_t i = our_size; i < their_size; i++)
        KN_REQUIRE(((const char *)theirs)[i] == 0, KILN_ERROR_UNSUPPORTED,
                   "an option was set that netkiln %s does not have", KN_VERSION);
    memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    return KILN_OK;
}
