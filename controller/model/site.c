#include "controller/model/site.h"

struct site_variants {
    struct arena *arena;
    struct site_variant {
        struct site site;
        struct site_variant *next;
    } * first;
};

static void describe_kind(struct site *site, struct arena *arena)
{
    auto_buffer struct buffer listed = { 0 };
    for (const char *const *feature = site->facts.features; *feature; feature++)
        buffer_format(&listed, "%s%s", listed.size ? " " : " (", *feature);
    const char *driver = site->facts.driver;
    site->kind = arena_format(arena, "%s%s%s%s%s",
                              *site->model   ? site->model
                              : site->device ? "GPU"
                                             : "no GPU",
                              *driver ? ", driver " : "", driver, buffer_text(&listed),
                              listed.size ? ")" : "");
}

static void describe(struct site *site, const Rrun__Device *device, struct arena *arena)
{
    auto_strings struct strings features = { 0 };
    message_get_list(site->hello, features, &features);
    for (size_t i = 0; device && i < device->n_features; i++)
        strings_add_new(&features, text_of(device->features[i]));
    strings_sort(&features);
    const char **list = arena_new(arena, const char *, features.count + 1);
    for (size_t i = 0; i < features.count; i++)
        list[i] = arena_strdup(arena, features.items[i]);
    site->facts.features = list;
    site->facts.model = site->model;
    site->facts.host = site->host;
    site->facts.device = site->device;
    describe_kind(site, arena);
    site->variants = arena_new(arena, struct site_variants, 1);
    site->variants->arena = arena;
}

const struct site *site_as_run(const struct site *site, const Rrun__Exit *exit)
{
    const Rrun__Driver *driver = exit && exit->evidence ? exit->evidence->driver : NULL;
    if (!driver)
        return site;
    /* With no GPU, the model is the driver's name. */
    const char *version = text_of(driver->version),
               *model = site->device ? site->model : text_of(driver->name);
    if (string_is(site->facts.driver, version) && string_is(site->model, model))
        return site;
    struct site_variants *variants = site->variants;
    for (const struct site_variant *known = variants->first; known; known = known->next)
        if (string_is(known->site.facts.driver, version) && string_is(known->site.model, model))
            return &known->site;
    struct site_variant *fresh = arena_new(variants->arena, struct site_variant, 1);
    *fresh = (struct site_variant){ *site, variants->first };
    fresh->site.is_as_run = true;
    fresh->site.facts.driver = arena_strdup(variants->arena, version);
    fresh->site.facts.model = fresh->site.model = arena_strdup(variants->arena, model);
    describe_kind(&fresh->site, variants->arena);
    variants->first = fresh;
    return &fresh->site;
}

struct sites sites_from_hello(const char *host_name, const char *address, const Rrun__Hello *hello,
                              struct arena *arena)
{
    struct site *all = arena_new(arena, struct site, hello->n_devices + 1);
    all[0] = (struct site){ .host = host_name,
                            .address = address,
                            .model = text_of(hello->driver_name),
                            .facts.driver = text_of(hello->driver),
                            .shares = LARGER(hello->slots, 1),
                            .hello = hello };
    describe(&all[0], NULL, arena);
    for (size_t i = 0; i < hello->n_devices; i++) {
        const Rrun__Device *device = hello->devices[i];
        all[i + 1] = (struct site){ .host = host_name,
                                    .address = address,
                                    .device = text_of(device->id),
                                    .model = text_of(device->model),
                                    .facts.driver = text_of(device->driver),
                                    .shares = LARGER(device->shares, 1),
                                    .memory_bytes = device->memory_bytes,
                                    .fault = device->fault.len ? text_of(device->fault) : NULL,
                                    .hello = hello };
        describe(&all[i + 1], device, arena);
    }
    return (struct sites){ all, all + 1, SMALLER(hello->n_devices, SITE_DEVICES_MAX) };
}

void sites_assume_driver(struct sites *sites, const char *version, const char *title,
                         struct arena *arena)
{
    sites->host->model = sites->host->facts.model = title;
    for (struct site *site = sites->host; site <= sites->host + sites->device_count; site++) {
        site->facts.driver = version;
        describe_kind(site, arena);
    }
}

struct facts site_facts(const struct site *site, const char *driver)
{
    struct facts facts = site->facts;
    facts.driver = driver ? driver : facts.driver;
    return facts;
}

uint64_t sites_find(const struct sites *sites, const char *id)
{
    for (size_t i = 0; i < sites->device_count; i++)
        if (string_is(sites->devices[i].device, id))
            return 1ULL << i;
    return 0;
}
