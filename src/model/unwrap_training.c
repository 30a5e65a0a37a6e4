/* Telling the state of an optimiser or a training loop from weights. A word that a layer could be
 * called is never enough alone. */
#include <string.h>

#include "base/util.h"
#include "model/unwrap.h"

/* Whatever lies under one of these. MindSpore names an optimiser's slot "SLOT.WEIGHT", and
 * "margin_fc" holds the identities that its face network is trained to tell apart. */
static const char *const groups[] = {"moments",
                                     "moment1",
                                     "moment2",
                                     "adam_m",
                                     "adam_v",
                                     "lamb_m",
                                     "lamb_v",
                                     "vhat",
                                     "accu_grads",
                                     "optimizer_states",
                                     "optimizer_state",
                                     "optimizer_state_dict",
                                     "opt_state_dict",
                                     "optim_state_dict",
                                     "param_groups",
                                     "master_weights",
                                     "LR_Scheduler",
                                     "lr_scheduler",
                                     "lr_schedulers",
                                     "scheduler_state_dict",
                                     "amp_scaler",
                                     "grad_scaler",
                                     "loss_scaler",
                                     "loss_scaling_manager",
                                     "margin_fc",
                                     "rng_state",
                                     "rng_states",
                                     "scaler_state_dict",
                                     NULL};

/* Slots that count only beside the weight that they belong to. */
static const char *const slots[] = {"accum",       "accum_update", "moment", "mean_grad",
                                    "mean_square", "linear",       "stat",   "swap",
                                    "exp_avg",     "exp_avg_sq",   NULL};

/* In MindSpore these may hold the weights themselves, as "optimizer.network.fc.weight". */
static const char *const optimisers[] = {"optimizer", "optimiser", "optimizers",
                                         "optim",     "opt",       NULL};

/* Single numbers, at any depth. */
static const char *const counters[] = {
    "global_step", "momentum",    "scale_sense", "loss_scale",   "current_iterator_step",
    "beta1_power", "beta2_power", "epoch_num",   "step_num",     "last_overflow_iterator_step",
    "n_averaged",  "cur_epoch",   "cur_step",    "weight_decay", NULL};

/* The same, but only outside every module. */
static const char *const loose_counters[] = {"epoch",    "step",    "iter",    "iteration", "lr",
                                             "loss",     "initted", "updates", "acc",       "acc1",
                                             "accuracy", "metric",  NULL};

/* Paddle names a slot "WEIGHT_SLOT_0". */
static const char *const paddle_slots[] = {"_moment1_",    "_moment2_",       "_moment2_max_",
                                           "_velocity_",   "_beta1_pow_acc_", "_beta2_pow_acc_",
                                           "_fp32_master_"};

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_paddle_slot(const char *leaf) {
    for (size_t i = 0; i < KN_COUNT_OF(paddle_slots); i++) {
        const char *slot = strstr(leaf, paddle_slots[i]);
        const char *number = slot ? slot + strlen(paddle_slots[i]) : "";
        if (*number && !number[strspn(number, "0123456789")])
            return true;
    }
    return false;
}

static bool is_plainly_training(const kn_entry *entry) {
    const char *name = entry->name, *dot = strrchr(name, '.'), *leaf = dot ? dot + 1 : name;
    const kn_type *type = &entry->tensor->type;
    if (kn_name_through(name, groups) || is_paddle_slot(leaf))
        return true;
    if (type->rank > 1)
        return false;
    if (starts_with(leaf, "learning_rate") || (!dot && strstr(name, "rng_state")))
        return true; /* a schedule may be a whole vector */
    if (kn_type_count(type) != 1)
        return false;
    return is_among(leaf, counters) ||
           (!dot && (is_among(name, loose_counters) || starts_with(name, "best_")));
}

/* PyTorch keeps an optimiser's tensors under "state", in a list if there are several optimisers. */
static bool is_torch_state(const char *name) {
    size_t through = kn_name_through(name, optimisers);
    const char *rest = name + through + strspn(name + through, "0123456789.");
    return through && starts_with(rest, "state.");
}

static kiln_status is_slot(kn_unwrapping *self, const kn_map *by_name, const kn_entry *entry,
                           bool *result) {
    size_t end = kn_name_through(entry->name, slots);
    if (!end)
        return KILN_OK;
    size_t start = end - 1;
    while (start > 0 && entry->name[start - 1] != '.')
        start--;
    const char *beside =
        kn_arena_printf(&self->arena, "%.*s%s", (int)start, entry->name, entry->name + end);
    if (!beside)
        return KILN_ERROR_MEMORY;
    const kn_entry *weight = kn_map_get(by_name, beside);
    weight = weight ? weight : kn_map_get(by_name, entry->name + end);
    *result = weight && kn_type_equal(&weight->tensor->type, &entry->tensor->type);
    return KILN_OK;
}

kiln_status kn_drop_training_state(kn_unwrapping *self) {
    kn_entries *entries = &self->entries;
    bool was_training = false;
    for (size_t i = 0; i < entries->count; i++) {
        kn_entry *entry = &entries->items[i];
        entry->is_marked = is_plainly_training(entry) || is_torch_state(entry->name);
        was_training = was_training || entry->is_marked;
    }
    if (!was_training)
        return KILN_OK;
    kn_map by_name = {0};
    for (size_t i = 0; i < entries->count; i++)
        KN_TRY(kn_map_put(&by_name, &self->arena, entries->items[i].name, &entries->items[i]));
    for (size_t i = 0; i < entries->count; i++)
        if (!entries->items[i].is_marked)
            KN_TRY(is_slot(self, &by_name, &entries->items[i], &entries->items[i].is_marked));
    return kn_unwrap_sweep(self, "of optimiser and training state");
}
