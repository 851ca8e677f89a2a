/* The layers that a call's options name, and which of them a job gets. */
#pragma once

#include "controller/files/find/layers.h"
#include "controller/plan/settings.h"

/* An option whose values are layers. With several values, a variation names one as "NAME=VALUE". */
struct layer_axis {
    const char *name;
    Rrun__Layer__Kind kind;
    const struct strings *values;
};

enum {
    LAYER_AXES = 2
};

/* The uppermost first. */
struct layer_axis layer_axis(const struct plan_settings *settings, size_t index);

/* Opens each, which may take long. The settings must outlive the result. */
struct call_layers *call_layers_open(const struct plan_settings *settings, struct error *err);
void call_layers_free(struct call_layers *layers);
struct layer_axis call_layers_axis(const struct call_layers *layers, size_t index);
/* See image_recall(). Gives NULL if the layer is not to be had. */
const struct file_layer *call_layers_recall(struct call_layers *layers,
                                            const Rrun__Layer *recorded);
/* Whether a word of a variation names a layer, and so no variable. */
bool call_layers_claim(const struct call_layers *layers, const char *word);
/* `vary` ends with NULL. Of an option that it does not name, the first value is taken. */
struct layer_stack call_layers_choose(const struct call_layers *layers, const char *const *vary);
/* The driver that every job of the call brings, or NULL. */
const struct file_layer *call_layers_only_driver(const struct call_layers *layers);

/* The path at which the system's PATH has the command, or NULL. */
const char *system_find_command(const struct file_layer *system, const char *name,
                                const char *search_path, struct arena *arena);
