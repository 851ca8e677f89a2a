#include "controller/dispatch/fit.h"

#include "base/units.h"

static bool suits(const struct placement *placement, const struct site *site)
{
    struct error ignored;
    struct facts facts = site_facts(site, placement->driver);
    return (!placement->kind || string_is(placement->kind, site->kind)) &&
           (!placement->require ||
            expression_evaluate(placement->require, &facts, &ignored) == 1) &&
           (!placement->unsupported ||
            expression_evaluate(placement->unsupported, &facts, &ignored) != 1);
}

static bool is_avoided(const struct placement *placement, const struct site *site)
{
    const struct site *avoid = placement->avoid;
    return avoid && string_is(avoid->host, site->host) &&
           (!avoid->device || string_is(avoid->device, site->device));
}

static unsigned slots_of(const struct placement *placement, const struct standing *host)
{
    return LARGER(SMALLER(placement->slots, host->sites.host->shares), 1);
}

static struct fit fit_without_device(const struct placement *placement, const struct strings *ids,
                                     const struct standing *host)
{
    const struct site *site = host->sites.host;
    if ((placement->gpus < 0 && (placement->device || ids->count)) || !suits(placement, site))
        return (struct fit){ FIT_NEVER };
    if (host->host_banned || is_avoided(placement, site))
        return (struct fit){ FIT_BARRED };
    return (struct fit){ .kind = host->host_unavailable ? FIT_LATER : FIT_NOW,
                         .capacity = site->shares,
                         .weight = placement->exclusive ? site->shares : slots_of(placement, host),
                         .slots = slots_of(placement, host) };
}

static enum fit_kind device_fit(const struct placement *placement, const struct strings *ids,
                                const struct standing *host, size_t index)
{
    const struct site *site = &host->sites.devices[index];
    if ((placement->device && !string_is(placement->device, site->device)) ||
        (ids->count && !strings_contain(ids, site->device)) ||
        (site->memory_bytes && site->memory_bytes < placement->gpu_memory_bytes))
        return FIT_NEVER;
    /* A device whose driver is down cannot tell all of its features. */
    if (!site->fault && !suits(placement, site))
        return FIT_NEVER;

    if (host->host_banned || (host->banned >> index & 1) || is_avoided(placement, site))
        return FIT_BARRED;
    /* One that has come back to life since the Hello has no outage, and is used if it suits. */
    bool is_out = host->host_unavailable || (host->unavailable >> index & 1);
    return is_out || (site->fault && !suits(placement, site)) ? FIT_LATER : FIT_NOW;
}

struct fit fit_of(const struct placement *placement, const struct strings *ids,
                  const struct standing *host)
{
    if (placement->host && !string_is(placement->host, host->name))
        return (struct fit){ FIT_NEVER };
    if (!host->sites.host)
        return (struct fit){ FIT_LATER };
    struct fit fit = { .gpus = placement->gpus >= 0 ? (unsigned)placement->gpus
                                                    : host->sites.device_count > 0 };
    if (!fit.gpus)
        return fit_without_device(placement, ids, host);

    unsigned counts[FIT_NOW + 1] = { 0 }, most_shares = 1;
    for (size_t i = 0; i < host->sites.device_count; i++) {
        enum fit_kind kind = device_fit(placement, ids, host, i);
        counts[kind]++;
        if (kind == FIT_NOW) {
            fit.devices |= 1ULL << i;
            fit.capacity += host->sites.devices[i].shares;
            most_shares = LARGER(most_shares, host->sites.devices[i].shares);
        }
    }
    fit.kind = FIT_NOW;
    for (unsigned enough = counts[FIT_NOW]; enough < fit.gpus && fit.kind > FIT_NEVER;)
        enough += counts[--fit.kind];
    fit.weight = fit.gpus * (placement->exclusive ? most_shares : 1);
    fit.slots = slots_of(placement, host);
    fit.capacity = SMALLER(fit.capacity, host->sites.host->shares / fit.slots * fit.weight);
    return fit;
}

char *placement_describe(const struct placement *placement, const struct strings *devices)
{
    auto_strings struct strings needs = { 0 };
    if (placement->gpus > 0)
        strings_add(&needs, units_show_count((uint64_t)placement->gpus, "GPU").text);
    if (placement->gpus && placement->gpu_memory_bytes > 1)
        strings_format(&needs, "%s of GPU memory",
                       units_show_size(placement->gpu_memory_bytes).text);
    if (placement->require)
        strings_add(&needs, placement->require);
    if (placement->unsupported)
        strings_format(&needs, "!(%s)", placement->unsupported);
    if (placement->kind)
        strings_add(&needs, placement->kind);
    if (placement->host)
        strings_format(&needs, "the host %s", placement->host);
    auto_free char *ids = strings_join(devices, " or ");
    if (placement->device || *ids)
        strings_format(&needs, "the device %s", placement->device ? placement->device : ids);
    return strings_join(&needs, "; ");
}
