#include "agent/devices/nvml_facts.h"

#include "agent/devices/nvml.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <time.h>

#define FILE_NAME "nvml-1"

enum {
    FILE_MAX_BYTES = 1 << 20
};

struct nvml_facts {
    struct nvml *nvml;
    char *path, *boot;
    bool asks_anew, is_read, has_changed;
    /* One for each GPU: "BOOT ADDRESS UUID STAMP", and each line of the answer after a tab. */
    struct strings entries;
};

struct nvml_facts *nvml_facts_new(const struct agent_config *config, const char *state_dir,
                                  bool asks_anew)
{
    struct nvml_facts *facts = xalloc(sizeof *facts);
    facts->nvml = nvml_new(config);
    facts->asks_anew = asks_anew;
    facts->path = state_dir ? path_join(state_dir, FILE_NAME) : NULL;
    return facts;
}

uint64_t nvml_facts_age_ms(const char *state_dir)
{
    auto_free char *path = path_join(state_dir, FILE_NAME);
    struct stat info;
    return stat(path, &info) < 0 ? 0 : (uint64_t)llabs(time(NULL) - info.st_mtime) * 1000;
}

static void read_kept(struct nvml_facts *facts)
{
    facts->is_read = true;
    facts->boot = file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
    auto_buffer struct buffer text = { 0 };
    if (facts->path && facts->boot &&
        file_read(AT_FDCWD, facts->path, FILE_MAX_BYTES, &text) == 0 &&
        string_after(buffer_text(&text), facts->boot))
        strings_split(&facts->entries, buffer_text(&text), "\n");
}

static char *prefix_of(const struct nvml_facts *facts, const struct device *card)
{
    return xformat("%s %s ", facts->boot ? facts->boot : "", card->pci);
}

void nvml_facts_forget(struct nvml_facts *facts, const struct device *card)
{
    auto_free char *prefix = prefix_of(facts, card);
    struct strings others = { 0 };
    array_each(entry, &facts->entries)
        if (!string_after(*entry, prefix))
            strings_add(&others, *entry);
    facts->has_changed |= others.count != facts->entries.count;
    strings_clear(&facts->entries);
    facts->entries = others;
}

void nvml_facts_get(struct nvml_facts *facts, const struct device *card, const char *stamp,
                    struct strings *lines)
{
    if (!facts->is_read)
        read_kept(facts);
    /* Until something has used a GPU, some drivers show question marks for its UUID. */
    const char *name = card->uuid && !strchr(card->uuid, '?') ? card->uuid : card->pci;
    auto_free char *prefix = prefix_of(facts, card),
                   *key = xformat("%s%s %s\t", prefix, name, stamp);
    array_each(entry, &facts->entries) {
        if (!facts->asks_anew && string_after(*entry, key)) {
            strings_split(lines, string_after(*entry, key), "\t");
            return;
        }
    }
    nvml_facts_forget(facts, card);
    /* While one GPU is lost, NVML finds none by its UUID. */
    if (nvml_ask(facts->nvml, "describe", name, lines) && !lines->count && name != card->pci)
        (void)nvml_ask(facts->nvml, "describe", card->pci, lines);
    if (strings_contain(lines, "error mismatch")) /* which outdates every GPU's answer */
        strings_clear(&facts->entries);
    if (!lines->count)
        return;
    auto_free char *answer = strings_join(lines, "\t");
    strings_format(&facts->entries, "%s%s", key, answer);
    facts->has_changed = true;
}

void nvml_facts_free(struct nvml_facts *facts)
{
    auto_free char *text = strings_join(&facts->entries, "\n");
    if (facts->path && facts->boot && facts->has_changed)
        (void)file_replace(facts->path, text, strlen(text), 0600);
    nvml_free(facts->nvml);
    strings_clear(&facts->entries);
    free(facts->path);
    free(facts->boot);
    free(facts);
}
