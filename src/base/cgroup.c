#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

void kn_kernel_file_read(const char *folder, const char *name, char *text, size_t capacity) {
    char path[PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    text[file ? fread(text, 1, capacity - 1, file) : 0] = '\0';
    if (file)
        (void)fclose(file);
}

static bool lists(char *controllers, const char *controller) {
    char *rest;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

/* `line` reads "ID:CONTROLLERS:PATH", with no controllers for the unified hierarchy. */
static void walk_line(char *line, const char *mount, const char *controller,
                      kn_cgroup_visitor *visit, void *context) {
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path)
        return;
    *path++ = '\0';
    path[strcspn(path, "\n")] = '\0';
    bool unified = !*controllers;
    if (!unified && !lists(controllers, controller))
        return;
    for (;;) {
        char folder[PATH_MAX];
        (void)snprintf(folder, sizeof folder, "%s/%s%s", mount, unified ? "." : controller, path);
        visit(folder, unified, context);
        char *slash = strrchr(path, '/');
        if (!slash || strcmp(path, "/") == 0)
            return;
        *slash = '\0';
    }
}

void kn_cgroup_walk(const char *membership, const char *mount, const char *controller,
                    kn_cgroup_visitor *visit, void *context) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return;
    char line[1024];
    while (fgets(line, sizeof line, file))
        walk_line(line, mount, controller, visit, context);
    (void)fclose(file);
}
