#include "controller/files/find/icd.h"

#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"

#include <fcntl.h>
#include <jansson.h>

enum {
    MANIFEST_MAX_BYTES = 1024 * 1024,
    MANIFESTS_MAX = 256 /* a folder with more holds something else */
};

void icd_list_manifests(const char *folder, struct strings *paths)
{
    auto_strings struct strings found = { 0 };
    pattern_find(folder, "{*.icd,*.json,vulkan/*.d/*.json}", &found);
    if (found.count <= MANIFESTS_MAX)
        strings_add_all(paths, &found);
}

static void add_library(struct strings *libraries, const char *folder, const char *name)
{
    if (!name || !*name)
        return;
    auto_free char *path = strchr(name, '/') ? path_join(folder, name) : xstrdup(name);
    strings_add_new(libraries, path);
}

static const char *library_of(const json_t *object)
{
    return json_string_value(json_object_get(object, "library_path"));
}

static const char *skip_mark(const char *text)
{
    const char *rest = string_after(text, "\xef\xbb\xbf");
    return rest ? rest : text;
}

static json_t *parse_json(const char *text)
{
    return json_loads(skip_mark(text), JSON_DISABLE_EOF_CHECK, NULL);
}

static void read_vulkan(const char *path, const char *text, struct icd_libraries *libraries)
{
    /* The loader takes a relative path from where it found the manifest, which may be a link. */
    auto_free char *folder = path_parent(path);
    json_t *top = parse_json(text);
    add_library(&libraries->drivers, folder, library_of(json_object_get(top, "ICD")));
    add_library(&libraries->layers, folder, library_of(json_object_get(top, "layer")));
    const json_t *layers = json_object_get(top, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++)
        add_library(&libraries->layers, folder, library_of(json_array_get(layers, i)));
    json_decref(top);
}

void icd_parse_manifest(const char *path, const char *text, const char *cwd,
                        struct icd_libraries *libraries)
{
    if (string_ends_with(path, ".icd")) {
        auto_free char *line = xstrndup(skip_mark(text), strcspn(skip_mark(text), "\n"));
        add_library(&libraries->drivers, cwd, string_trim(line));
    } else {
        read_vulkan(path, text, libraries);
    }
}

char *icd_point_vulkan_at(const char *text, const char *library)
{
    json_auto_t *top = parse_json(text);
    json_object_set_new(json_object_get(top, "ICD"), "library_path", json_string(library));
    auto_free char *fresh = json_dumps(top, JSON_INDENT(2));
    return xformat("%s\n", fresh ? fresh : "");
}

void icd_read_manifest(struct finder *finder, const char *cwd, const char *path,
                       struct icd_libraries *libraries)
{
    bool is_opencl = string_ends_with(path, ".icd");
    const struct fact *file = facts_resolve(&finder->facts, path);
    auto_buffer struct buffer text = { 0 };
    if ((!is_opencl && !string_ends_with(path, ".json")) || !file || !S_ISREG(file->mode) ||
        file->stamp.size > MANIFEST_MAX_BYTES ||
        fence_hides(&finder->workspace->fence, file->path) ||
        file_read(AT_FDCWD, fact_source(file), MANIFEST_MAX_BYTES, &text) < 0)
        return;
    icd_parse_manifest(path, buffer_text(&text), cwd, libraries);
}
