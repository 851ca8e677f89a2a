#include "proto/layers.h"

const Rrun__Layer *layers_find_kind(Rrun__Layer *const *layers, size_t count,
                                    Rrun__Layer__Kind kind)
{
    for (size_t i = 0; i < count; i++)
        if (layers[i]->kind == kind)
            return layers[i];
    return NULL;
}

void start_set_layers(Rrun__Start *start, Rrun__Layer **layers, size_t count, struct arena *arena)
{
    start_set_need(start, ABILITY_LAYERS, count > 0, arena);
    start->layers = layers;
    start->n_layers = count;
}

const char *start_image_name(const Rrun__Start *start)
{
    const Rrun__Layer *image = message_image(start);
    return image ? text_of(image->name) : IMAGE_OF_RUNNER;
}
