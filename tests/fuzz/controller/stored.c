/* Files that rrun finds on disk: programs and past runs. */
#include "../fuzz.h"

#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/inputs.h"
#include "controller/results/formats/formats.h"
#include "controller/sources/frameworks/table.h"

#include <fcntl.h>
#include <unistd.h>

/* The input is a program or a script, and also the library `libself.so` beside it. */
FUZZ_TARGET(elf)
{
    auto_free char *program = path_join(scratch, input_save(input, "program"));
    input_save(input, "libself.so");
    (void)framework_of_binary(program);

    struct file_settings settings = {
        .cwd = scratch, .cache_dir = scratch, .has_mounts = true, .quiet = true
    };
    struct error err;
    struct workspace *workspace = workspace_new(&settings, &err);
    require(workspace);
    struct environment none = { 0 };
    struct inputs_request request = { .cwd = scratch,
                                      .programs = (const char *[]){ program, NULL },
                                      .arguments = (const char *[]){ NULL },
                                      .environment = &none };
    struct inputs_cache *cache = inputs_cache_new(workspace);
    inputs_release(inputs_find(cache, &request));
    workspace_close(workspace);
    inputs_cache_free(cache);
    workspace_free(workspace);
}

static void check_is_plain(const char *path)
{
    auto_buffer struct buffer text = { 0 };
    require(file_read(AT_FDCWD, path, SIZE_MAX, &text) == 0);
    for (size_t i = 0; i < text.size; i++)
        require((uint8_t)text.data[i] >= ' ' || text.data[i] == '\n' || text.data[i] == '\t');
    require(!strstr(buffer_text(&text), "##["));
}

/* The input is a run's journal, and also the log named `log`. */
FUZZ_TARGET(journal)
{
    require(folder_make(AT_FDCWD, "journal", 0700) == 0 &&
            folder_make(AT_FDCWD, "logs", 0700) == 0);
    input_save(input, "journal/1.jsonl");
    input_save(input, "logs/log");
    auto_run struct run run = { 0 };
    auto_overview struct overview overview = { 0 };
    struct outlet outlet;
    struct error err;
    require(run_find(&run, NULL, scratch, &err) == 0);
    if (overview_read(&overview, &run, &err) < 0)
        return;
    require(outlet_open(&outlet, "reports", false, &err) == 0);
    outlet_begin(&outlet);
    summary_write(&overview, (struct summary_style){ 0 }, &outlet);
    github_write(&overview, &outlet);
    junit_write(&overview, &outlet);
    html_write(&overview, &outlet);
    require(outlet_close(&outlet, &err) == 0);
    check_is_plain("reports");
}
