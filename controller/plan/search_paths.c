#include "controller/plan/search_paths.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/script.h"
#include "controller/files/find/closure.h"
#include "controller/files/find/places.h"

#include <elf.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    COMMANDS_MAX = 64,
    MODULES_MAX = 256,
    SCRIPT_MAX_BYTES = 64 * 1024
};

static const struct search_path {
    const char *name;
    const char *complaint; /* what its reader prints when a search fails */
} search_paths[] = {
    { "PATH" },
    { "PYTHONPATH", "No module named" },
    { "PERL5LIB", "Can't locate" },
    { "RUBYLIB", "cannot load such file" },
    { "NODE_PATH", "Cannot find module" },
    { "CPATH", "fatal error" },
    { "LIBRARY_PATH", "find -l" },
    { "PKG_CONFIG_PATH", "pkg-config search path" },
    { "XDG_DATA_DIRS" },
    { "XDG_CONFIG_DIRS" },
};

static const struct search_path *find_known(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(search_paths); i++)
        if (string_is(name, search_paths[i].name))
            return &search_paths[i];
    return NULL;
}

bool search_path_is_known(const char *name)
{
    return find_known(name) != NULL;
}

/* An empty entry stands for the working folder. */
static void split_entries(const char *value, struct strings *ret)
{
    for (const char *at = value; at && *value; at = strchr(at, ':'), at += at != NULL) {
        int length = (int)strcspn(at, ":");
        strings_format(ret, "%.*s", length ? length : 1, length ? at : ".");
    }
}

/* The runner has these too, and searches them anyway. */
static bool is_runners(const char *folder)
{
    return place_is_system(folder) ||
           string_among(folder, (const char *[]){ "/usr/local/bin", "/usr/local/sbin",
                                                  "/usr/local/games", "/usr/local/share", NULL });
}

/* Gives the entry in which the caller's shell would find `name`, unless that is the runner's. Off
 * the loop, `cache` is NULL. */
static const char *find_own(struct inputs_cache *cache, const struct strings *entries,
                            const char *cwd, const char *name)
{
    array_each(entry, entries) {
        auto_free char *folder = path_join(cwd, *entry), *path = path_join(folder, name);
        if (cache ? inputs_is_program(cache, path) : file_is_program(path))
            return is_runners(folder) ? NULL : *entry;
    }
    return NULL;
}

static void add_command(struct strings *commands, const char *word)
{
    if (path_is_name(word) && commands->count < COMMANDS_MAX)
        strings_add_new(commands, word);
}

/* Takes each command's first word. It ignores quotes, as a word too many does little harm. */
static void add_shell_commands(struct strings *commands, const char *text)
{
    static const char *const leading[] = { "*=*",  "if", "then", "else", "do",   "while", "until",
                                           "elif", "!",  "{",    "exec", "time", "env",   NULL };
    auto_strings struct strings pieces = { 0 };
    strings_split(&pieces, text, "\n;|&(`");
    array_each(piece, &pieces) {
        auto_strings struct strings words = { 0 };
        strings_split(&words, *piece, " \t)");
        array_each(word, &words)
            if (!string_matches_any(*word, leading)) {
                add_command(commands, *word);
                break;
            }
    }
}

static void add_script_commands(struct strings *commands, const char *path)
{
    auto_buffer struct buffer text = { 0 };
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
        file_read(AT_FDCWD, path, SCRIPT_MAX_BYTES, &text) == 0)
        add_shell_commands(commands, buffer_text(&text));
}

static bool is_shell(const char *path)
{
    return string_among(path_name(path), (const char *[]){ "sh", "bash", "dash", "zsh", NULL });
}

/* The names that the test can be seen to look up in PATH: in a "#!" line, or in a shell's script.
 */
static void list_commands(const struct inputs_request *command, struct strings *ret)
{
    for (const char *const *program = command->programs; *program; program++) {
        auto_free char *path = path_join(command->cwd, *program);
        struct script_line script;
        if (is_shell(path)) {
            for (const char *const *word = command->arguments; *word; word++) {
                auto_free char *file = path_join(command->cwd, *word);
                if (string_matches_any(*word, (const char *[]){ "-c", "-[a-z]*c", NULL }) &&
                    word[1])
                    add_shell_commands(ret, word[1]);
                else if (string_ends_with(*word, ".sh"))
                    add_script_commands(ret, file);
            }
        } else if (!place_is_system(path) && file_is_program(path) &&
                   script_read(AT_FDCWD, path, &script)) {
            auto_free char *name = string_is(path_name(script.interpreter), "env")
                                       ? closure_command_of_env(script.argument)
                                       : NULL;
            if (name)
                add_command(ret, name);
            if (is_shell(name ? name : script.interpreter))
                add_script_commands(ret, path);
        }
    }
}

static void say_program_missed(struct strings *lines, const char *name, const char *entry)
{
    strings_format(lines,
                   "your %s is in %s, which is outside the roots, so the test did not get it; pass "
                   "--root %s",
                   name, entry, entry);
}

static void say_entry_missed(struct strings *lines, const char *name, const char *entry)
{
    strings_format(lines,
                   "%s has %s, which is outside the roots, so the test did not get it; pass "
                   "--root %s",
                   name, entry, entry);
}

static bool is_in_roots(const struct test_scope *scope, const char *entry)
{
    return inputs_in_roots(scope->inputs, scope->command->cwd, strings_list(&scope->programs),
                           entry);
}

bool search_path_has_own(const char *value)
{
    auto_strings struct strings entries = { 0 };
    split_entries(value, &entries);
    array_each(entry, &entries)
        if (!is_runners(*entry))
            return true;
    return false;
}

void search_path_find_started(const char *value, struct test_scope *scope)
{
    auto_strings struct strings entries = { 0 }, commands = { 0 };
    split_entries(value, &entries);
    list_commands(scope->command, &commands);
    array_each(name, &commands) {
        const char *entry = find_own(scope->inputs, &entries, scope->command->cwd, *name);
        if (!entry || is_in_roots(scope, entry))
            continue;
        auto_free char *folder = path_join(scope->command->cwd, entry),
                       *path = path_join(folder, *name), *namesake = path_join("/usr/bin", *name);
        strings_add(&scope->programs, path);
        if (is_in_roots(scope, entry))
            strings_add(&scope->started, path);
        else
            say_program_missed(file_is_program(namesake) ? scope->warnings : scope->hints, *name,
                               entry);
    }
}

static bool is_python(const char *path)
{
    return string_matches_any(path_name(path), (const char *[]){ "python*", "pytest*", NULL });
}

static bool is_elf(const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    char start[SELFMAG];
    return fd >= 0 && pread(fd, start, SELFMAG, 0) == SELFMAG &&
           memcmp(start, ELFMAG, SELFMAG) == 0;
}

bool search_path_is_plain(const struct inputs_request *command, struct path_set *compiled)
{
    const char *program = command->programs[0];
    if (!program || command->programs[1] || is_shell(program) || is_python(program))
        return false;
    auto_free char *path = path_join(command->cwd, program);
    if (!path_set_has(compiled, path) && is_elf(path))
        path_set_add(compiled, path);
    return path_set_has(compiled, path);
}

static bool starts_python(const struct inputs_request *command)
{
    auto_strings struct strings names = { 0 };
    list_commands(command, &names);
    for (const char *const *program = command->programs; *program; program++) {
        auto_free char *path = path_join(command->cwd, *program);
        struct script_line script;
        strings_add(&names, path);
        if (file_is_program(path) && script_read(AT_FDCWD, path, &script))
            strings_add(&names, script.interpreter);
    }
    array_each(name, &names)
        if (is_python(*name))
            return true;
    return false;
}

/* Whether the system's Python has a module of the same name as one in `folder`. A test would then
 * import that one, and could pass for it. */
static bool has_installed_namesake(const char *folder)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    glob_t places = { 0 };
    (void)glob("/usr/{,local/}lib/python3*/{,dist-packages/,site-packages/}", GLOB_BRACE, NULL,
               &places);
    bool found = false;
    for (size_t i = 0; i < SMALLER(names.count, MODULES_MAX) && !found; i++) {
        const char *name = names.items[i];
        for (size_t k = 0; k < places.gl_pathc && *name != '_' && !found; k++) {
            auto_free char *module = xformat("%s%.*s.py", places.gl_pathv[k],
                                             (int)strcspn(name, "."), name),
                           *package = xformat("%s%.*s/__init__.py", places.gl_pathv[k],
                                              (int)strcspn(name, "."), name);
            found = access(module, F_OK) == 0 || access(package, F_OK) == 0;
        }
    }
    globfree(&places);
    return found;
}

char *search_path_fit(const char *name, const char *value, const struct test_scope *scope)
{
    auto_strings struct strings entries = { 0 }, kept = { 0 };
    split_entries(value, &entries);
    bool is_for_programs = string_is(name, "PATH"), is_for_modules = string_is(name, "PYTHONPATH");
    size_t needed = 0;
    array_each(entry, &entries) {
        bool is_own = !is_runners(*entry);
        auto_free char *folder = path_join(scope->command->cwd, *entry);
        if (!is_own || is_in_roots(scope, *entry)) {
            strings_add(&kept, *entry);
            /* The runner's own PATH follows, and knows best where its system's programs are. */
            if (is_own || is_for_modules || (needed && !is_for_programs))
                needed = kept.count;
        } else if (is_for_modules && access(folder, F_OK) == 0 && starts_python(scope->command)) {
            say_entry_missed(has_installed_namesake(folder) ? scope->warnings : scope->hints, name,
                             *entry);
        }
    }
    struct strings first = { .items = kept.items, .count = needed };
    return needed ? strings_join(&first, ":") : NULL;
}

static bool was_there(const struct tree *tree, const char *cwd, const char *entry)
{
    auto_free char *folder = path_join(cwd, entry), *real = realpath(folder, NULL);
    return !real || is_runners(real) || tree_has_root_of(tree, real);
}

static void name_programs(const struct strings *entries, const struct tree *tree, const char *cwd,
                          const char *output, struct strings *hints)
{
    auto_strings struct strings lines = { 0 }, names = { 0 };
    strings_split(&lines, output, "\r\n");
    array_each(line, &lines) {
        auto_strings struct strings words = { 0 };
        if (strcasestr(*line, "not found") || strstr(*line, "No such file"))
            strings_split(&words, *line, ":'\"`");
        /* A line such as "cat: x: No such file" starts with the program that printed it. */
        for (size_t i = words.count > 2; i < words.count; i++)
            add_command(&names, string_trim(words.items[i]));
    }
    array_each(name, &names) {
        const char *entry = find_own(NULL, entries, cwd, *name);
        if (entry && !was_there(tree, cwd, entry))
            say_program_missed(hints, *name, entry);
    }
}

void search_path_name_missed(const char *name, const char *value, const struct tree *tree,
                             const char *cwd, const char *output, struct strings *hints)
{
    auto_strings struct strings entries = { 0 };
    split_entries(value, &entries);
    const char *complaint = find_known(name)->complaint;
    if (string_is(name, "PATH"))
        name_programs(&entries, tree, cwd, output, hints);
    else if (complaint && strstr(output, complaint))
        array_each(entry, &entries)
            if (!was_there(tree, cwd, *entry))
                say_entry_missed(hints, name, *entry);
}
