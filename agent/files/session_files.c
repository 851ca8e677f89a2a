#include "agent/files/session_files.h"

#include "agent/agent.h"
#include "agent/files/demand/mount.h"
#include "agent/files/demand/wait.h"
#include "agent/files/files.h"

void files_open(struct agent *agent)
{
    agent->mount = mount_open(agent);
}

void files_close(struct agent *agent)
{
    mount_close(agent->mount);
}

Rrun__FileService *files_describe(const struct agent *agent, struct arena *arena)
{
    Rrun__FileService *service = arena_new(arena, Rrun__FileService, 1);
    rrun__file_service__init(service);
    service->no_demand = bytes_copy(arena, mount_fault(agent->mount));
    return service;
}

struct session_files *session_files_of(struct session *session)
{
    if (!session->files) {
        session->files = xalloc(sizeof *session->files);
        TAILQ_INIT(&session->files->mirrors);
    }
    return session->files;
}

static int on_packed(struct session *session, const struct frame *frame, struct error *err)
{
    struct frame content;
    return unpacker_unpack(&session_files_of(session)->unpacker, frame, &content, err) < 0
               ? -1
               : flows_on_frame(session->flows, &content, err);
}

static int (*const handlers[])(struct session *session, const struct frame *frame,
                               struct error *err) = {
    [RRUN__FRAME__TREE] = tree_on_part,
    [RRUN__FRAME__FORGET] = tree_on_forget,
    [RRUN__FRAME__LISTING] = wait_on_listing,
    [RRUN__FRAME__PACKED] = on_packed,
};

bool files_want(const struct frame *frame)
{
    return frame->type < COUNT_OF(handlers) && handlers[frame->type];
}

int files_on_frame(struct session *session, const struct frame *frame, struct error *err)
{
    return handlers[frame->type](session, frame, err);
}

void files_end_session(struct session *session)
{
    while (session->trees)
        tree_forget(session->trees);
    struct session_files *files = session->files;
    if (!files)
        return;
    list_each_safe(mirror, &files->mirrors, in_session)
        mirror_retire(mirror);
    loader_clear(&files->loader);
    unpacker_clear(&files->unpacker);
    free(files);
    session->files = NULL;
}
