/* Manifests: one JSON object a line. */
#include "base/lines.h"
#include "base/path.h"
#include "base/units.h"
#include "controller/model/site.h"
#include "controller/sources/json_bytes.h"
#include "controller/sources/readers.h"
#include "proto/environment.h"

#include <jansson.h>

struct manifest {
    struct catalog *catalog;
    const char *file, *folder;
};

struct entry {
    const struct manifest *manifest;
    const char *name, *cwd;
    struct strings command;
    struct test_traits traits;
};

static int read_strings(json_t *value, struct strings *out, struct error *err)
{
    size_t i;
    json_t *item;
    if (!json_is_array(value))
        return error_set(err, 0, "it must be an array of strings, such as [\"a\", \"b\"]");
    json_array_foreach(value, i, item) {
        if (!json_is_string(item))
            return error_set(err, 0, "item %zu is not a string; put it in double quotes", i + 1);
        strings_add(out, json_string_value(item));
    }
    return 0;
}

static int read_text(json_t *value, const char **ret, struct error *err)
{
    if (!json_string_length(value))
        return error_set(err, 0, "it must be a string that is not empty");
    *ret = json_string_value(value);
    return 0;
}

static int read_name(struct entry *entry, json_t *value, struct error *err)
{
    return read_text(value, &entry->name, err);
}

static int read_cwd(struct entry *entry, json_t *value, struct error *err)
{
    return read_text(value, &entry->cwd, err);
}

static int read_command(struct entry *entry, json_t *value, struct error *err)
{
    if (read_strings(value, &entry->command, err) < 0)
        return -1;
    if (!entry->command.count || !*entry->command.items[0])
        return error_set(err, 0, "it names no program");
    return 0;
}

static int read_env(struct entry *entry, json_t *value, struct error *err)
{
    if (!json_is_object(value))
        return error_set(err, 0, "it must be an object, such as {\"NAME\": \"value\"}");
    auto_strings struct strings variables = { 0 };
    const char *name;
    json_t *item;
    json_object_foreach(value, name, item) {
        if (!variable_name_is_valid(name))
            return error_set(err, 0, "'%s' cannot be a variable's name", name);
        if (json_is_null(item))
            strings_add(&variables, name);
        else if (json_is_integer(item))
            strings_format(&variables, "%s=%lld", name, json_integer_value(item));
        else if (json_is_string(item))
            strings_format(&variables, "%s=%s", name, json_string_value(item));
        else
            return error_set(err, 0, "%s must be a string, or null to unset it", name);
    }
    entry->traits.environment = catalog_keep_list(entry->manifest->catalog, &variables);
    return 0;
}

static int read_send(struct entry *entry, json_t *value, struct error *err)
{
    auto_strings struct strings given = { 0 }, paths = { 0 };
    if (read_strings(value, &given, err) < 0)
        return -1;
    array_each(name, &given) {
        auto_free char *path = path_join(entry->manifest->folder, *name);
        strings_add(&paths, path);
    }
    entry->traits.send = catalog_keep_list(entry->manifest->catalog, &paths);
    return 0;
}

static int read_labels(struct entry *entry, json_t *value, struct error *err)
{
    auto_strings struct strings labels = { 0 };
    if (read_strings(value, &labels, err) < 0)
        return -1;
    entry->traits.labels = catalog_keep_list(entry->manifest->catalog, &labels);
    return 0;
}

/* A quantity reads the same with or without quotes. */
static char *spell(json_t *value)
{
    if (json_is_number(value))
        return xformat("%.15g", json_number_value(value));
    if (json_is_string(value))
        return xstrdup(json_string_value(value));
    auto_free char *dump = json_dumps(value, JSON_ENCODE_ANY);
    return xstrdup(dump ? dump : "");
}

static int read_timeout(struct entry *entry, json_t *value, struct error *err)
{
    auto_free char *text = spell(value);
    entry->traits.has_timeout = true;
    return units_parse_time(text, &entry->traits.timeout_ms, err);
}

static int read_gpus(struct entry *entry, json_t *value, struct error *err)
{
    auto_free char *text = spell(value);
    int64_t count;
    if (units_parse_integer(text, 0, SITE_DEVICES_MAX, &count, err) < 0)
        return -1;
    entry->traits.has_gpus = true;
    entry->traits.gpus = (uint32_t)count;
    return 0;
}

static int read_gpu_memory(struct entry *entry, json_t *value, struct error *err)
{
    auto_free char *text = spell(value);
    return units_parse_large_size(text, &entry->traits.gpu_memory_bytes, err);
}

static int read_exclusive(struct entry *entry, json_t *value, struct error *err)
{
    if (!json_is_boolean(value))
        return error_set(err, 0, "it must be true or false");
    entry->traits.exclusive = json_is_true(value);
    return 0;
}

/* The expressions of an array are joined as lit joins those of one line. */
static int read_condition(struct entry *entry, json_t *value, const char *between, const char **ret,
                          struct error *err)
{
    auto_strings struct strings parts = { 0 };
    if (json_is_boolean(value))
        strings_add(&parts, json_is_true(value) ? "true" : "!true");
    else if (json_is_string(value))
        strings_split(&parts, json_string_value(value), "");
    else if (read_strings(value, &parts, err) < 0)
        return error_set(err, 0, "it must be an expression, an array of them, true or false");
    if (!parts.count)
        return 0;
    auto_free char *joined = strings_join(&parts, between), *enclosed = xformat("(%s)", joined);
    *ret = arena_strdup(&entry->manifest->catalog->arena, parts.count > 1 ? enclosed : joined);
    return expression_evaluate(*ret, NULL, err) < 0 ? -1 : 0;
}

static int read_requires(struct entry *entry, json_t *value, struct error *err)
{
    return read_condition(entry, value, ") && (", &entry->traits.required, err);
}

static int read_unsupported(struct entry *entry, json_t *value, struct error *err)
{
    return read_condition(entry, value, ") || (", &entry->traits.unsupported, err);
}

static int read_xfail(struct entry *entry, json_t *value, struct error *err)
{
    return read_condition(entry, value, ") || (", &entry->traits.xfail, err);
}

static const struct field {
    const char *key;
    int (*read)(struct entry *entry, json_t *value, struct error *err);
} fields[] = {
    { "name", read_name },
    { "command", read_command },
    { "cwd", read_cwd },
    { "env", read_env },
    { "send", read_send },
    { "labels", read_labels },
    { "timeout", read_timeout },
    { "gpus", read_gpus },
    { "gpu_memory", read_gpu_memory },
    { "exclusive", read_exclusive },
    { "requires", read_requires },
    { "unsupported", read_unsupported },
    { "xfail", read_xfail },
};

static const struct field *find_field(const char *key, struct error *err)
{
    struct suggestion nearest = { key };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (strcasecmp(key, fields[i].key) == 0)
            return &fields[i];
        suggestion_offer(&nearest, fields[i].key);
    }
    error_format(err, 0, "unknown key \"%.200s\"; the nearest is \"%s\"", key, nearest.best);
    return NULL;
}

static int read_fields(struct entry *entry, json_t *object, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, 0, "a line must hold one object, with \"name\" and \"command\"");
    bool seen[COUNT_OF(fields)] = { 0 };
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        const struct field *field = find_field(key, err);
        if (!field)
            return -1;
        if (seen[field - fields])
            return error_set(err, 0, "\"%s\" is given twice", field->key);
        seen[field - fields] = true;
        if (!json_is_null(value) && field->read(entry, value, err) < 0)
            return error_context(err, "\"%s\"", key);
    }
    if (!entry->name || !entry->command.count)
        return error_set(err, 0, "\"%s\" is missing", entry->name ? "command" : "name");
    return 0;
}

static int add_entry(struct entry *entry, unsigned number, struct error *err)
{
    const struct manifest *manifest = entry->manifest;
    struct catalog *catalog = manifest->catalog;
    const struct test *namesake = catalog_find(catalog, entry->name);
    if (namesake && namesake->file == manifest->file)
        return error_set(err, 0, "the name '%.200s' is taken by line %u", entry->name,
                         namesake->line);

    struct test test = {
        .name = entry->name,
        .cwd = manifest->folder,
        .traits = arena_copy(&catalog->arena, &entry->traits, sizeof entry->traits),
        .file = manifest->file,
        .line = number,
    };
    if (entry->cwd)
        test.cwd = source_keep_folder(catalog, manifest->folder, entry->cwd);
    command_find_program(&entry->command, manifest->folder, test.cwd);
    test.argv = catalog_keep_list(catalog, &entry->command);
    return catalog_add(catalog, test, err);
}

static int read_line(void *context, char *line, unsigned number, struct error *err)
{
    if (*line == '#' || string_after(line, "//"))
        return 0;
    json_error_t problem;
    json_auto_t *object = json_load_any_bytes(line, JSON_REJECT_DUPLICATES, &problem);
    if (!object && json_error_code(&problem) == json_error_null_character)
        return error_set(err, 0, "no name, word or variable can hold \\u0000");
    if (!object)
        return error_set(err, 0, "%s, at column %d\neach line must be one whole JSON object",
                         problem.text, problem.column);
    struct entry entry = { .manifest = context };
    int result = read_fields(&entry, object, err) < 0 ? -1 : add_entry(&entry, number, err);
    strings_clear(&entry.command);
    return result;
}

int manifest_read(struct catalog *catalog, const char *path, struct error *err)
{
    struct manifest manifest = {
        .catalog = catalog,
        .file = arena_strdup(&catalog->arena, path),
        .folder = catalog_folder_of(catalog, path),
    };
    return lines_each(path, read_line, &manifest, err);
}
