/* What both programs ask about the layers that a job brings. */
#pragma once

#include "proto/message.h"

/* An agent without it would run the job on the runner's system. */
#define ABILITY_LAYERS "layers"
#define IMAGE_OF_RUNNER "runner"
#define DRIVER_OF_RUNNER IMAGE_OF_RUNNER
/* Where a test sees the driver that it brings, and the ICD files that lead to it. */
#define DRIVER_FOLDER "/rrun/driver"
#define DRIVER_ICD_FOLDER "/rrun/icd"
#define DRIVER_OPENCL_FOLDER DRIVER_ICD_FOLDER "/opencl"
/* How the origin of a variable that it sets begins. */
#define DRIVER_ORIGIN "--driver"

/* The first of that kind, or NULL. */
const Rrun__Layer *layers_find_kind(Rrun__Layer *const *layers, size_t count,
                                    Rrun__Layer__Kind kind);
/* The image of a Start or a Tree, or NULL for the runner's system. */
#define message_image(message)                                                                     \
    layers_find_kind((message)->layers, (message)->n_layers, RRUN__LAYER__KIND__SYSTEM)
/* Likewise its driver, or NULL for the runner's. */
#define message_driver(message)                                                                    \
    layers_find_kind((message)->layers, (message)->n_layers, RRUN__LAYER__KIND__DRIVER)

/* As it was given, or IMAGE_OF_RUNNER. */
const char *start_image_name(const Rrun__Start *start);
/* Sets the layers, and the ability that they need. */
void start_set_layers(Rrun__Start *start, Rrun__Layer **layers, size_t count, struct arena *arena);
