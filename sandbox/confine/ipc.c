#include "sandbox/confine/ipc.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct guard_verdict get(struct ipc_objects *objects, const struct held_call *call)
{
    key_t key = (key_t)call->arguments[0];
    int flags = (int)call->arguments[call->number == SYS_msgget ? 1 : 2];
    array_each(object, &objects->list)
        if (key != IPC_PRIVATE && object->key == key && object->kind == call->number)
            return guard_give((flags & IPC_CREAT) && (flags & IPC_EXCL) ? -EEXIST : object->id);
    if (key != IPC_PRIVATE && !(flags & IPC_CREAT))
        return guard_give(-ENOENT);
    long id = syscall(call->number, IPC_PRIVATE, call->arguments[1], call->arguments[2]);
    if (id < 0)
        return guard_give(-errno);
    array_push(&objects->list, (struct ipc_object){ call->number, (int)id, key });
    return guard_give(id);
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

struct guard_verdict ipc_judge(struct ipc_objects *objects, const struct held_call *call)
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
        return get(objects, call);
    }
}

void ipc_remove_all(struct ipc_objects *objects)
{
    array_each(object, &objects->list) {
        if (object->kind == SYS_shmget)
            (void)shmctl(object->id, IPC_RMID, NULL);
        else if (object->kind == SYS_semget)
            (void)semctl(object->id, 0, IPC_RMID);
        else
            (void)msgctl(object->id, IPC_RMID, NULL);
    }
    objects->list.count = 0;
}
