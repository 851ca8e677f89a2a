/* ctest's RESOURCE_GROUPS, as with a resource file that numbers the test's own devices from 0. */
#include "controller/model/site.h"
#include "controller/sources/ctest/ctest.h"

static const char *type_of(json_t *requirement)
{
    return json_string_value(json_object_get(requirement, ".type"));
}

/* 0 unless all are of the one type. */
static size_t count_requirements(json_t *groups, const char *type)
{
    size_t count = 0, i, j;
    json_t *group, *requirement;
    json_array_foreach(groups, i, group) {
        json_t *requirements = json_object_get(group, "requirements");
        json_array_foreach(requirements, j, requirement)
            if (!string_is(type_of(requirement), type))
                return 0;
        count += json_array_size(requirements);
    }
    return count;
}

uint32_t ctest_share_out_gpus(json_t *groups, const int64_t *gpus, struct strings *variables,
                              uint64_t *ret_slots)
{
    uint64_t taken[SITE_DEVICES_MAX] = { 0 };
    *ret_slots = 0;
    bool is_plural = count_requirements(groups, "gpus");
    const char *type = is_plural ? "gpus" : "gpu";
    size_t wanted = count_requirements(groups, type), next = 0, i, j;
    size_t devices = gpus ? (size_t)*gpus : SMALLER(wanted, SITE_DEVICES_MAX);
    if (!wanted || !devices)
        return 0;
    strings_format(variables, "CTEST_RESOURCE_GROUP_COUNT=%zu", json_array_size(groups));
    json_t *group, *requirement;
    json_array_foreach(groups, i, group) {
        auto_buffer struct buffer shares = { 0 };
        json_t *requirements = json_object_get(group, "requirements");
        json_array_foreach(requirements, j, requirement) {
            json_int_t slots = json_integer_value(json_object_get(requirement, "slots"));
            size_t device = next++ % devices;
            buffer_format(&shares, "%sid:%zu,slots:%lld", j ? ";" : "", device, slots);
            taken[device] += (uint32_t)slots;
            *ret_slots = LARGER(*ret_slots, taken[device]);
        }
        strings_format(variables, "CTEST_RESOURCE_GROUP_%zu=%s", i, type);
        strings_format(variables, "CTEST_RESOURCE_GROUP_%zu_%s=%s", i, is_plural ? "GPUS" : "GPU",
                       buffer_text(&shares));
    }
    return (uint32_t)devices;
}
