#include "controller/files/find/layers.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/places.h"
#include "proto/driver_names.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int layer_open_source(struct file_layer *layer, struct error *err)
{
    layer->source_fd = layer->source ? open(layer->source, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    layer->is_open = layer->source_fd >= 0;
    return layer->is_open ? 0 : error_set(err, errno, "cannot open it");
}

void layer_make_driverless(struct file_layer *image)
{
    image->driverless = xalloc(sizeof *image);
    *image->driverless = *image;
    image->driverless->withholds_drivers = true;
}

void layer_clear(struct file_layer *layer)
{
    if (layer->is_open)
        fd_close(&layer->source_fd);
    free(layer->name);
    free(layer->source);
    free(layer->id);
    free(layer->handle);
    strings_clear(&layer->environment);
    free(layer->driverless);
    free(layer->version);
    free(layer->title);
    strings_clear(&layer->manifests);
    strings_clear(&layer->loaded);
}

char *layer_locate(const struct file_layer *layer, const char *path)
{
    const char *rest = path_below(path, layer->at);
    return *rest ? path_join(layer->source, rest) : xstrdup(layer->source);
}

static bool is_this_machine(const struct file_layer *layer)
{
    return !layer->source[1];
}

bool layer_is_installed(const struct file_layer *layer)
{
    return layer->kind == RRUN__LAYER__KIND__DRIVER ? layer->is_in_place : is_this_machine(layer);
}

/* A toolkit's stubs/libcuda.so is for the linker, and has no code. */
static bool is_runners(const char *path)
{
    return name_is_always_runners(path_name(path)) &&
           !(strstr(path, "/stubs/") && string_ends_with(path, ".so"));
}

/* A driver's folders come first in LD_LIBRARY_PATH. If one is a whole system's, as with --driver
 * /usr, its other libraries must not replace the runner's. */
static bool is_another_systems(const struct file_layer *layer, const char *path)
{
    const char *name = path_name(path);
    if (!strstr(name, ".so") || library_is_driver(name) || library_entry(name) ||
        strings_contain(&layer->loaded, path))
        return false;
    auto_free char *folder = path_parent(path), *libc = path_join(folder, "libc.so.6");
    return library_is_glibc(name) ||
           faccessat(layer->source_fd, path_below(libc, layer->at), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

bool layer_withholds(const struct file_layer *layer, const char *path, mode_t mode)
{
    if (place_is_kernels(path) || is_runners(path))
        return true;
    if (layer->kind == RRUN__LAYER__KIND__DRIVER)
        return is_another_systems(layer, path);
    if (layer->withholds_drivers && library_goes_with_driver(path_name(path)))
        return true;
    if (!is_this_machine(layer) || !path[1])
        return false;
    if (!path_below(path, "/etc"))
        return !place_is_system(path) && !path_below(path, "/usr") && !path_below(path, "/opt");
    mode_t for_anyone = S_ISDIR(mode) ? S_IROTH | S_IXOTH : S_IROTH;
    return (mode & for_anyone) != for_anyone;
}

int layer_open(const struct file_layer *layer, const char *path, struct stat *ret)
{
    if (is_this_machine(layer) && string_after(path, "/etc/")) {
        auto_free char *parent = path_parent(path);
        auto_close int parent_fd = layer_open(layer, parent, ret);
        if (parent_fd < 0)
            return -1;
    }
    auto_close int fd = file_open_beneath(layer->source_fd, path_below(path, layer->at), O_PATH, 0);
    if (fd >= 0 && fstat(fd, ret) == 0 && !layer_withholds(layer, path, ret->st_mode))
        return fd_take(&fd);
    if (fd >= 0 || errno == ELOOP || layer_withholds(layer, path, 0777))
        errno = ENOENT;
    return -1;
}

char *layer_link_target(const struct file_layer *layer, const char *target)
{
    if (!layer || layer->kind != RRUN__LAYER__KIND__DRIVER || target[0] != '/')
        return xstrdup(target);
    const char *rest = path_below(target, layer->source);
    auto_free char *inside = xformat("%s%s", layer->source, target);
    return rest ? path_join(layer->at, rest)
           : faccessat(AT_FDCWD, inside, F_OK, AT_SYMLINK_NOFOLLOW) == 0
               ? xformat("%s%s", layer->at, target)
               : xstrdup(target);
}

const char *layer_variable(const struct file_layer *layer, const char *name)
{
    const char *value = NULL;
    for (size_t i = 0; layer && i < layer->environment.count; i++) {
        const char *rest = string_after(layer->environment.items[i], name);
        value = rest && *rest == '=' ? rest + 1 : value;
    }
    return value;
}

void layers_push(struct layer_stack *stack, const struct file_layer *layer)
{
    if (layers_driver(stack) && layer->driverless)
        layer = layer->driverless;
    stack->items[stack->count++] = layer;
}

const struct file_layer *layers_find(const struct layer_stack *stack, const char *path)
{
    for (size_t i = 0; i < stack->count; i++)
        if (path_below(path, stack->items[i]->at))
            return stack->items[i];
    return NULL;
}

const struct file_layer *layers_system(const struct layer_stack *stack)
{
    return layers_find(stack, "/");
}

const struct file_layer *layers_driver(const struct layer_stack *stack)
{
    return stack->count && stack->items[0]->kind == RRUN__LAYER__KIND__DRIVER ? stack->items[0]
                                                                              : NULL;
}

void layers_hash(const struct layer_stack *stack, struct hasher *hasher)
{
    for (size_t i = 0; i < stack->count; i++) {
        hasher_add_field(hasher, stack->items[i]->at);
        hasher_add_field(hasher, stack->items[i]->name);
    }
}

Rrun__Layer **layers_describe(const struct layer_stack *stack, struct arena *arena)
{
    Rrun__Layer **list = arena_new(arena, Rrun__Layer *, stack->count);
    for (size_t i = 0; i < stack->count; i++) {
        const struct file_layer *layer = stack->items[i];
        Rrun__Layer *message = list[i] = arena_new(arena, Rrun__Layer, 1);
        rrun__layer__init(message);
        message->kind = layer->kind;
        message->name = bytes_of(layer->name);
        message->id = bytes_of(layer->id);
        message->handle = bytes_of(layer->handle);
        message->at = bytes_of(layer->at);
        message->version = bytes_of(layer->version);
        message->title = bytes_of(layer->title);
        message_set_list(message, manifests, arena, &layer->manifests);
        message_set_list(message, environment, arena, &layer->environment);
    }
    return list;
}
