#include "agent/jobs/relocate.h"

#include "base/elf_file.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/script.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

struct mover {
    const struct tree *tree;
    const struct isolation *isolation;
    const char *root;  /* of the copy */
    const char *layer; /* what it will be copied from */
    struct arena *arena;
};

static bool is_callers(const struct mover *mover, const char *path)
{
    if (path[0] != '/' || !path[1])
        return false;
    if (isolation_shows(mover->isolation, path))
        return path_below_any(path, strings_list(&mover->tree->selection.grafts));
    struct stat info;
    auto_free char *top = xformat("%s/%.*s", mover->layer, (int)strcspn(path + 1, "/"), path + 1);
    return lstat(top, &info) == 0;
}

static const char *move_path(const struct mover *mover, const char *path)
{
    return is_callers(mover, path) ? arena_format(mover->arena, "%s%s", mover->root, path) : path;
}

/* Paths also stand after "=", after "@", and in lists between colons. */
static const char *move_text(const struct mover *mover, const char *text)
{
    auto_buffer struct buffer moved = { 0 };
    while (*text) {
        size_t size = strcspn(text, text[0] == '/' ? ":" : ":=@");
        auto_free char *part = xstrndup(text, size);
        buffer_add_text(&moved, move_path(mover, part));
        buffer_add(&moved, text + size, text[size] != 0);
        text += size + (text[size] != 0);
    }
    return arena_strdup(mover->arena, buffer_text(&moved));
}

static int refuse(const char *path, const char *how, struct error *err)
{
    return error_set(
        err, 0,
        "without namespaces, %s would load the runner's %s instead of yours\nuse the full sandbox",
        how, path);
}

int relocate_check_rpath(const struct tree *tree, struct error *err)
{
    array_each(path, &tree->parts.rpath_libraries) {
        auto_close int theirs_fd = open(*path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        struct digest theirs;
        struct stat info;
        if (theirs_fd < 0 || fstat(theirs_fd, &info) < 0 || !S_ISREG(info.st_mode) ||
            digest_of_file(theirs_fd, &theirs) < 0)
            continue;
        bool same = false;
        array_each(entry, &tree->parts.entries) {
            struct digest ours = digest_from_bytes((*entry)->digest);
            same |= digest_equal(&ours, &theirs);
        }
        if (!same)
            return refuse(*path, "its DT_RPATH", err);
    }
    return 0;
}

static int move_program(const struct mover *mover, struct sandbox_spec *spec, struct error *err)
{
    auto_free char *absolute = path_join(spec->cwd, spec->program);
    const char *source = arena_format(mover->arena, "%s%s", mover->layer, absolute);
    spec->program = move_path(mover, spec->program);
    struct script_line script;
    if (script_read(AT_FDCWD, source, &script) && is_callers(mover, script.interpreter)) {
        struct strings arguments = { 0 };
        strings_add(&arguments, move_path(mover, script.interpreter));
        if (script.argument[0])
            strings_add(&arguments, script.argument);
        strings_add(&arguments, spec->program);
        for (size_t i = 1; i < spec->arguments.count; i++)
            strings_add(&arguments, spec->arguments.items[i]);
        strings_clear(&spec->arguments);
        spec->arguments = arguments;
        spec->program = arguments.items[0];
    }
    struct elf_file *elf = elf_file_read(source);
    int result = elf && elf->interpreter && is_callers(mover, elf->interpreter)
                     ? refuse(elf->interpreter, "the kernel", err)
                     : 0;
    elf_file_free(elf);
    return result;
}

int relocate(const struct tree *tree, const struct isolation *isolation, struct sandbox_spec *spec,
             struct environment *environment, struct arena *arena, struct error *err)
{
    struct mover mover = { .tree = tree,
                           .isolation = isolation,
                           .arena = arena,
                           .root = arena_format(arena, "%s/root", spec->scratch),
                           .layer = arena_format(arena, "%s/trees/%s", isolation->sandbox.work_dir,
                                                 layer_name(tree->layer)) };
    array_each(argument, &spec->arguments) {
        char *moved = xstrdup(move_text(&mover, *argument));
        free(*argument);
        *argument = moved;
    }
    array_each(variable, &environment->variables) {
        Rrun__Variable__Layer layer = (*variable)->layer;
        bool is_runners =
            layer <= RRUN__VARIABLE__LAYER__RUNNER || layer == RRUN__VARIABLE__LAYER__RUNNER_PIN;
        if (is_runners && !string_is(text_of((*variable)->name), "LD_LIBRARY_PATH"))
            continue;
        *variable = arena_copy(arena, *variable, sizeof **variable);
        (*variable)->value = bytes_of(move_text(&mover, text_of((*variable)->value)));
    }
    if (move_program(&mover, spec, err) < 0)
        return -1;
    spec->cwd = string_is(spec->cwd, "/") ? mover.root : move_path(&mover, spec->cwd);
    return 0;
}
