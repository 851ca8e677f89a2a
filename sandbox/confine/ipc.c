#include "sandbox/confine/ipc.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

static int flags_of(const struct held_call *call)
{
    return (int)call->arguments[call->number == SYS_msgget ? 1 : 2];
}

bool ipc_is_exclusive(const struct held_call *call)
{
    return (call->number == SYS_shmget || call->number == SYS_semget ||
            call->number == SYS_msgget) &&
           (key_t)call->arguments[0] != IPC_PRIVATE && (flags_of(call) & IPC_CREAT) &&
           (flags_of(call) & IPC_EXCL);
}

void ipc_confirm(void *objects, pid_t tid)
{
    array_each(object, &((struct ipc_objects *)objects)->list)
        if (object->owed_to == tid)
            object->owed_to = 0;
}

static struct guard_verdict get(struct ipc_objects *objects, const struct held_call *call,
                                bool is_watched)
{
    key_t key = (key_t)call->arguments[0];
    array_each(object, &objects->list)
        if (key != IPC_PRIVATE && object->key == key && object->kind == call->number)
            return guard_give(ipc_is_exclusive(call) && object->owed_to != call->tid ? -EEXIST
                                                                                     : object->id);
    if (key != IPC_PRIVATE && !(flags_of(call) & IPC_CREAT))
        return guard_give(-ENOENT);
    long id = syscall(call->number, IPC_PRIVATE, call->arguments[1], call->arguments[2]);
    if (id < 0)
        return guard_give(-errno);
    array_push(&objects->list,
               (struct ipc_object){ call->number, (int)id, key, is_watched ? call->tid : 0 });
    struct guard_verdict verdict = guard_give(id);
    verdict.has_made_ipc = true;
    return verdict;
}

static struct guard_verdict use(struct ipc_objects *objects, const struct held_call *call, int kind,
                                int command)
{
    for (size_t i = objects->list.count; i--;) {
        struct ipc_object *object = &objects->list.items[i];
        if (object->kind != kind || object->id != (int)call->arguments[0])
            continue;
        /* It stays listed, as shared memory can be attached until its last user has left. */
        if (command == IPC_RMID)
            object->key = IPC_PRIVATE;
        return guard_go_on();
    }
    return command == IPC_INFO ? guard_go_on() : guard_give(-EINVAL);
}

struct guard_verdict ipc_judge(struct ipc_objects *objects, const struct held_call *call,
                               bool is_watched)
{
    switch (call->number) {
    case SYS_shmat:
        return use(objects, call, SYS_shmget, -1);
    case SYS_shmctl:
        return use(objects, call, SYS_shmget, (int)call->arguments[1]);
    case SYS_semop:
    case SYS_semtimedop:
        return use(objects, call, SYS_semget, -1);
    case SYS_semctl:
        return use(objects, call, SYS_semget, (int)call->arguments[2]);
    case SYS_msgsnd:
    case SYS_msgrcv:
        return use(objects, call, SYS_msgget, -1);
    case SYS_msgctl:
        return use(objects, call, SYS_msgget, (int)call->arguments[1]);
    default:
        return get(objects, call, is_watched);
    }
}

void ipc_remove_last(struct ipc_objects *objects)
{
    const struct ipc_object *object = &objects->list.items[--objects->list.count];
    if (object->kind == SYS_shmget)
        (void)shmctl(object->id, IPC_RMID, NULL);
    else if (object->kind == SYS_semget)
        (void)semctl(object->id, 0, IPC_RMID);
    else
        (void)msgctl(object->id, IPC_RMID, NULL);
}

void ipc_remove_all(struct ipc_objects *objects)
{
    while (objects->list.count)
        ipc_remove_last(objects);
}
