#include "controller/plan/layers.h"

#include "base/fd.h"
#include "base/path.h"
#include "controller/images/images.h"
#include "controller/images/unpack.h"

#include <stdlib.h>

struct call_layers {
    const struct plan_settings *settings;
    struct image *images; /* one for each of the settings'; the runner's is zeroed */
    ARRAY(struct image *) recalled;
};

struct layer_axis layer_axis(const struct plan_settings *settings, size_t index)
{
    const struct layer_axis axes[LAYER_AXES] = { { "image", RRUN__LAYER__KIND__SYSTEM,
                                                   &settings->images } };
    return axes[index];
}

struct call_layers *call_layers_open(const struct plan_settings *settings, struct error *err)
{
    struct call_layers *layers = xalloc(sizeof *layers);
    *layers =
        (struct call_layers){ settings, xalloc(settings->images.count * sizeof(struct image)) };
    for (size_t i = 0; i < settings->images.count; i++) {
        const char *given = settings->images.items[i];
        if (string_is(given, IMAGE_OF_RUNNER))
            continue;
        if (settings->isolation != RRUN__ISOLATION__FULL)
            error_format(err, 0,
                         "--image %s needs --sandbox full, as the weaker levels have no mounts",
                         given);
        else if (image_open(given, &settings->files, &layers->images[i], err) == 0)
            continue;
        call_layers_free(layers);
        return NULL;
    }
    return layers;
}

void call_layers_free(struct call_layers *layers)
{
    if (!layers)
        return;
    for (size_t i = 0; i < layers->settings->images.count; i++)
        image_clear(&layers->images[i]);
    array_each(image, &layers->recalled) {
        image_clear(*image);
        free(*image);
    }
    free(layers->recalled.items);
    free(layers->images);
    free(layers);
}

struct layer_axis call_layers_axis(const struct call_layers *layers, size_t index)
{
    return layer_axis(layers->settings, index);
}

const struct file_layer *call_layers_recall(struct call_layers *layers, const Rrun__Layer *recorded)
{
    struct image *image = array_push(&layers->recalled, xalloc(sizeof *image));
    return image_recall(recorded, &layers->settings->files, image) ? &image->layer : NULL;
}

static const char *value_in(struct layer_axis axis, const char *word)
{
    const char *rest = axis.values->count ? string_after(word, axis.name) : NULL;
    return rest && *rest == '=' ? rest + 1 : NULL;
}

bool call_layers_claim(const struct call_layers *layers, const char *word)
{
    for (size_t i = 0; i < LAYER_AXES; i++)
        if (value_in(layer_axis(layers->settings, i), word))
            return true;
    return false;
}

static size_t choose_value(struct layer_axis axis, const char *const *vary)
{
    for (; vary && *vary; vary++)
        for (size_t i = 0; i < axis.values->count; i++)
            if (string_is(value_in(axis, *vary), axis.values->items[i]))
                return i;
    return 0;
}

struct layer_stack call_layers_choose(const struct call_layers *layers, const char *const *vary)
{
    struct layer_stack stack = { 0 };
    const struct image *image =
        &layers->images[choose_value(layer_axis(layers->settings, 0), vary)];
    if (layers->settings->images.count && image->layer.source)
        stack.items[stack.count++] = &image->layer;
    return stack;
}

const char *system_find_command(const struct file_layer *system, const char *name,
                                const char *search_path, struct arena *arena)
{
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, search_path, ":");
    array_each(folder, &folders) {
        auto_free char *path = path_join(*folder, name);
        auto_free char *real = path[0] == '/' ? root_resolve(system->source_fd, path) : NULL;
        auto_free char *absolute = real ? path_join("/", real) : NULL;
        struct stat info;
        auto_close int fd = real ? layer_open(system, absolute, &info) : -1;
        if (fd >= 0 && S_ISREG(info.st_mode) && (info.st_mode & 0111))
            return arena_strdup(arena, path);
    }
    return NULL;
}
