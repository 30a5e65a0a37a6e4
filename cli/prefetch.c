#include "prefetch.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct slot {
    kiln_tensor *tensor;
    bool is_ready;
} slot;

struct prefetcher {
    const kiln_model *model;
    const input_list *list;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    slot *slots; /* file i has slot i % ahead */
    size_t ahead, started, taken;
    bool is_stopping;
    pthread_t *threads;
    int thread_count;
};

static kiln_tensor *decode(const prefetcher *self, size_t index) {
    const input_file *file = &self->list->files[index];
    struct stat info;
    kiln_tensor *tensor = NULL;
    if (!file->problem && stat(file->path, &info) == 0 && S_ISREG(info.st_mode))
        (void)kiln_model_read_image(self->model, file->path, &tensor);
    return tensor;
}

static void *work(void *context) {
    prefetcher *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->is_stopping && self->started < self->list->count) {
        if (self->started == self->taken + self->ahead) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        size_t index = self->started++;
        pthread_mutex_unlock(&self->lock);
        kiln_tensor *tensor = decode(self, index);
        pthread_mutex_lock(&self->lock);
        self->slots[index % self->ahead] = (slot){tensor, true};
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

prefetcher *prefetch_start(const kiln_model *model, const input_list *list, int threads,
                           size_t ahead) {
    prefetcher *self = must(malloc(sizeof *self));
    *self = (prefetcher){model,
                         list,
                         PTHREAD_MUTEX_INITIALIZER,
                         PTHREAD_COND_INITIALIZER,
                         must(calloc(ahead, sizeof(slot))),
                         ahead,
                         .threads = must(calloc((size_t)threads + 1, sizeof(pthread_t)))};
    while (self->thread_count < threads &&
           pthread_create(&self->threads[self->thread_count], NULL, work, self) == 0)
        self->thread_count++;
    return self;
}

kiln_tensor *prefetch_take(prefetcher *self) {
    if (!self->thread_count)
        return decode(self, self->taken++);
    pthread_mutex_lock(&self->lock);
    slot *next = &self->slots[self->taken % self->ahead];
    while (!next->is_ready)
        pthread_cond_wait(&self->changed, &self->lock);
    kiln_tensor *tensor = next->tensor;
    *next = (slot){0};
    self->taken++;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return tensor;
}

void prefetch_stop(prefetcher *self) {
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    for (size_t i = 0; i < self->ahead; i++)
        kiln_tensor_release(self->slots[i].tensor);
    free(self->slots);
    free(self->threads);
    free(self);
}
