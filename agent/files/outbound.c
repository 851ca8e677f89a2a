#include "agent/files/outbound.h"

#include "agent/agent.h"
#include "agent/files/changes.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <unistd.h>

struct outbound {
    struct changes changes;
    size_t next;
    int folder_fd, file_fd;
    uid_t uid;
    struct buffer header;
    uint64_t left_bytes;
};

int outbound_new(struct job_files *files, int folder_fd, struct outbound **ret, struct error *err)
{
    struct changes changes = { 0 };
    int result = changes_find(files, folder_fd, &changes, err);
    *ret = NULL;
    if (result < 0 || !changes.entries.count) {
        changes_clear(&changes);
        return result;
    }
    *ret = xalloc(sizeof **ret);
    **ret = (struct outbound){
        .changes = changes, .folder_fd = folder_fd, .file_fd = -1, .uid = files->agent->sandbox.uid
    };
    return 0;
}

/* At the weaker levels, a test could have linked one of the runner's own files into its folder. */
static int open_file(struct outbound *outbound, const Rrun__Entry *entry, struct error *err)
{
    const char *path = text_of(entry->path);
    struct stat info;
    if ((entry->mode & 0400) || geteuid() == 0 ||
        fchmodat(outbound->folder_fd, path_from_root(path), 0400, AT_SYMLINK_NOFOLLOW) == 0)
        outbound->file_fd =
            file_open_beneath(outbound->folder_fd, path_from_root(path), O_RDONLY | O_NONBLOCK, 0);
    if (outbound->file_fd < 0 || fstat(outbound->file_fd, &info) < 0)
        return error_set(err, errno, "cannot read %s, which the test wrote", path);
    if (!S_ISREG(info.st_mode) || info.st_uid != outbound->uid)
        return error_set(err, 0, "%s is not a file that the test wrote", path);
    return 0;
}

static int begin_next(struct outbound *outbound, struct error *err)
{
    Rrun__Entry *entry = &outbound->changes.entries.items[outbound->next++];
    fd_close(&outbound->file_fd);
    if (entry->size && open_file(outbound, entry, err) < 0)
        return -1;
    auto_buffer struct buffer packed = { 0 };
    message_pack(&entry->base, &packed);
    uint32_t length = htonl((uint32_t)packed.size);
    buffer_add(&outbound->header, &length, sizeof length);
    buffer_add(&outbound->header, packed.data, packed.size);
    outbound->left_bytes = entry->size;
    return 0;
}

ssize_t outbound_read(struct outbound *outbound, void *data, size_t size, struct error *err)
{
    size_t used = 0;
    while (used < size) {
        char *room = (char *)data + used;
        if (outbound->header.size) {
            size_t part = SMALLER(outbound->header.size, size - used);
            memcpy(room, outbound->header.data, part);
            buffer_consume(&outbound->header, part);
            used += part;
        } else if (outbound->left_bytes) {
            ssize_t got = read(outbound->file_fd, room, SMALLER(outbound->left_bytes, size - used));
            if (got <= 0)
                return error_set(err, got ? errno : EIO, "cannot read %s, which the test wrote",
                                 text_of(outbound->changes.entries.items[outbound->next - 1].path));
            outbound->left_bytes -= (size_t)got;
            used += (size_t)got;
        } else if (outbound->next == outbound->changes.entries.count) {
            break;
        } else if (begin_next(outbound, err) < 0) {
            return -1;
        }
    }
    return (ssize_t)used;
}

void outbound_free(struct outbound *outbound)
{
    if (!outbound)
        return;
    changes_clear(&outbound->changes);
    fd_close(&outbound->file_fd);
    buffer_clear(&outbound->header);
    free(outbound);
}
