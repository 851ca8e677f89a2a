/* An inode number is a view's serial and a node's number, so no inode needs any state, and the
 * kernel's "forget" and "release" need no handling. */
#include "agent/demand/operations.h"

#include "agent/demand/wait.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <limits.h>
#include <sys/uio.h>
#include <unistd.h>

#define FOR_EVER_S 1e9

static fuse_ino_t inode_of(const struct view *view, const struct node *node)
{
    return (fuse_ino_t)view->serial << 32 | node->number;
}

/* Answers the request itself if the inode is of a view that is no more. */
static struct node *node_of(fuse_req_t request, fuse_ino_t inode, struct view **ret_view)
{
    const struct views *views = fuse_req_userdata(request);
    uint32_t serial = (uint32_t)(inode >> 32), number = (uint32_t)inode;
    HASH_FIND(hh, views->by_serial, &serial, sizeof serial, *ret_view);
    if (*ret_view && number < (*ret_view)->mirror->nodes.count)
        return (*ret_view)->mirror->nodes.items[number];
    fuse_reply_err(request, EIO);
    return NULL;
}

/* Tests own every file, as they do those in a tree, so that the overlay lets them write to it. */
static struct stat attributes_of(const struct views *views, const struct node *node)
{
    const Rrun__Entry *entry = &node->entry;
    struct timespec mtime = file_time_from_ns(entry->mtime_ns);
    struct stat info = { .st_ino = node->number + 2,
                         .st_nlink = 1,
                         .st_uid = views->uid,
                         .st_gid = views->gid,
                         .st_atim = mtime,
                         .st_mtim = mtime,
                         .st_ctim = mtime };
    if (entry->kind == RRUN__ENTRY__KIND__FOLDER) {
        info.st_mode = S_IFDIR | (entry->mode & 01777) | 0500;
    } else if (entry->kind == RRUN__ENTRY__KIND__LINK) {
        info.st_mode = S_IFLNK | 0777;
        info.st_size = (off_t)entry->target.len;
    } else {
        info.st_mode = S_IFREG | (entry->mode & 0777) | 0400;
        info.st_size = (off_t)SMALLER(entry->size, INT64_MAX);
    }
    info.st_blocks = info.st_size / 512 + (info.st_size % 512 != 0);
    return info;
}

static void reply_entry(fuse_req_t request, const struct view *view, const struct node *node,
                        double valid_s)
{
    struct fuse_entry_param entry = { .attr_timeout = FOR_EVER_S, .entry_timeout = valid_s };
    if (node && node->entry.kind != RRUN__ENTRY__KIND__GONE) {
        entry.ino = inode_of(view, node);
        entry.attr = attributes_of(view->views, node);
    }
    fuse_reply_entry(request, &entry);
}

static bool try_lookup(struct wait *wait)
{
    struct mirror *mirror = wait->view->mirror;
    auto_free char *path = path_join(text_of(wait->node->entry.path), wait->name);
    struct node *node = mirror_find(mirror, path);
    if (!node && !wait->node->complete && !wait->questions)
        return wait_ask(wait, path, RRUN__LOOKUP__WANT__NAME);
    if (node)
        wait_meet(wait, node);
    wait_note_need(wait);
    reply_entry(wait->request, wait->view, node, FOR_EVER_S);
    return true;
}

static void look_up_view(fuse_req_t request, const char *name)
{
    const struct views *views = fuse_req_userdata(request);
    size_t slot = strtoul(name, NULL, 10);
    struct view *view = slot < views->slots.count ? views->slots.items[slot].view : NULL;
    if (view && string_is(view->name, name))
        reply_entry(request, view, view->mirror->nodes.items[0], view_note_lookup(view));
    else
        fuse_reply_err(request, ENOENT);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct view *view;
    struct node *folder;
    if (parent == FUSE_ROOT_ID)
        look_up_view(request, name);
    else if (!path_is_name(name))
        fuse_reply_err(request, ENAMETOOLONG);
    else if ((folder = node_of(request, parent, &view)))
        wait_begin(&(struct wait){ request, view, folder, try_lookup, .name = (char *)name });
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)file;
    const struct node top = { .entry = { .kind = RRUN__ENTRY__KIND__FOLDER, .mode = 0755 } };
    struct view *view;
    const struct node *node = inode == FUSE_ROOT_ID ? &top : node_of(request, inode, &view);
    if (!node)
        return;
    struct stat info = attributes_of(fuse_req_userdata(request), node);
    fuse_reply_attr(request, &info, FOR_EVER_S);
}

static void on_readlink(fuse_req_t request, fuse_ino_t inode)
{
    struct view *view;
    const struct node *node = node_of(request, inode, &view);
    if (node)
        fuse_reply_readlink(request, text_of(node->entry.target));
}

/* Places 0 and 1 are "." and "..". */
static bool try_readdir(struct wait *wait)
{
    const struct node *folder = wait->node;
    if (!folder->complete && !wait->questions)
        return wait_ask(wait, text_of(folder->entry.path), RRUN__LOOKUP__WANT__CHILDREN);
    wait_note_need(wait);
    auto_free char *page = xalloc(wait->size);
    size_t used = 0;
    for (size_t place = (size_t)wait->offset; place < folder->children.count + 2; place++) {
        const struct node *node = place >= 2 ? folder->children.items[place - 2]
                                  : place    ? folder->parent
                                             : folder;
        const char *name = place >= 2 ? path_name(text_of(node->entry.path)) : place ? ".." : ".";
        if (node->entry.kind == RRUN__ENTRY__KIND__GONE)
            continue;
        struct stat info = attributes_of(wait->view->views, node);
        size_t size = fuse_add_direntry(wait->request, page + used, wait->size - used, name, &info,
                                        (off_t)place + 1);
        if (size > wait->size - used)
            break;
        used += size;
        if (place >= 2)
            wait_meet(wait, folder->children.items[place - 2]);
    }
    fuse_reply_buf(wait->request, page, used);
    return true;
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    (void)file;
    struct view *view;
    struct node *folder = node_of(request, inode, &view);
    if (folder)
        wait_begin(&(struct wait){ request, view, folder, try_readdir, size, offset });
}

/* If the file has changed since it was listed, the kernel must forget its size. With no range, the
 * notice takes no lock that could be held against us. After ESTALE the kernel opens again. */
static bool try_open(struct wait *wait)
{
    enum content state = wait_for_content(wait, wait->is_copy_up);
    if (state != CONTENT_THERE)
        return state == CONTENT_REFUSED;
    wait->node->was_served = true;
    if (!wait->node->has_changed || !view_note_change(wait->view, wait->node)) {
        fuse_reply_open(wait->request, &(struct fuse_file_info){ .keep_cache = 1 });
        return true;
    }
    fuse_lowlevel_notify_inval_inode(wait->view->views->fuse, inode_of(wait->view, wait->node), -1,
                                     0);
    fuse_reply_err(wait->request, ESTALE);
    return true;
}

/* The overlay opens a file with O_NOATIME if it may read it. An open without is the one that asks
 * for its chattr flags before a copy-up, and a file that is only overwritten need not travel. */
static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    struct view *view;
    struct node *node = node_of(request, inode, &view);
    if (node)
        wait_begin(&(struct wait){ request, view, node, try_open,
                                   .is_copy_up = !(file->flags & O_NOATIME) });
}

static bool try_read(struct wait *wait)
{
    enum content state = wait_for_content(wait, false);
    if (state != CONTENT_THERE)
        return state == CONTENT_REFUSED;
    auto_close int fd = client_open_pinned(wait->view->client, wait->node);
    auto_free char *bytes = xrealloc(NULL, wait->size);
    uint64_t size = wait->node->entry.size, offset = (uint64_t)wait->offset;
    ssize_t expected = (ssize_t)SMALLER(wait->size, size - SMALLER(size, offset));
    /* The loop reads only what is in memory. A file system that cannot tell gives EOPNOTSUPP. */
    struct iovec room = { bytes, wait->size };
    ssize_t got = fd < 0 ? -1 : preadv2(fd, &room, 1, wait->offset, RWF_NOWAIT);
    if (fd >= 0 && got != expected) {
        if ((got >= 0 || errno == EAGAIN) && !wait->has_read_ahead)
            return wait_read_ahead(wait, fd_take(&fd));
        got = pread(fd, bytes, wait->size, wait->offset);
    }
    /* Damaged bytes must not reach the kernel, which would keep them for the view's later jobs. */
    struct object object = entry_object(&wait->node->entry);
    if (got == expected && object_is_intact(&object, fd, "")) {
        fuse_reply_buf(wait->request, bytes, (size_t)got);
        return true;
    }
    struct error err;
    error_format(&err, got < 0 ? errno : EIO, "cannot read %s from the runner's cache",
                 text_of(wait->node->entry.path));
    return wait_fail(wait, RRUN__EXIT__OUTCOME__FAULT, &err);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    (void)file;
    struct view *view;
    struct node *node = node_of(request, inode, &view);
    if (node)
        wait_begin(&(struct wait){ request, view, node, try_read, size, offset });
}

static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void *argument,
                     struct fuse_file_info *file, unsigned flags, const void *input,
                     size_t input_size, size_t output_size)
{
    (void)inode, (void)command, (void)argument, (void)file, (void)flags;
    (void)input, (void)input_size, (void)output_size;
    fuse_reply_err(request, ENOTTY);
}

/* This answer makes the kernel stop asking, and read folders without opening them. */
static void on_opendir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)inode, (void)file;
    fuse_reply_err(request, ENOSYS);
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    (void)context;
    connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
    connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    /* Reads of one test that wait for its controller must not use up every other test's turn. */
    connection->max_background = UINT16_MAX;
    connection->congestion_threshold = UINT16_MAX;
}

const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .readlink = on_readlink,
    .open = on_open,
    .read = on_read,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .ioctl = on_ioctl,
};
