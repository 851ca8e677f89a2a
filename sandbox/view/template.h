/* The mount namespace that a spawner lives in, and from which each test's view is cut. It holds
 * only what tests may see, and the agent's work folder. */
#pragma once

#include "sandbox/sandbox.h"

#define TEMPLATE_WORK "/.rrun/work"
#define TEMPLATE_NODES "/.rrun/nodes"   /* each device node, below here at its real path */
#define TEMPLATE_COVERS "/.rrun/covers" /* what tests see in place of the runner's files */
#define TEMPLATE_DEV "/.rrun/dev"       /* a /dev with no GPU */
#define TEMPLATE_STAGE "/.rrun/stage"   /* an empty folder */
#define TEMPLATE_FRAME "/.rrun/frame"   /* the folders and mount points that every view has */
#define TEMPLATE_PLAIN_FRAME "/.rrun/plain-frame" /* the same, if no layer adds to the system */
#define TEMPLATE_LINKS "/.rrun/links-"            /* each leads an image to the runner's driver */
#define TEMPLATE_IMAGE_FRAME "/.rrun/image-frame" /* the same, for a view of an image */
#define TEMPLATE_FUSE "/.rrun/fuse"               /* not to be touched until the agent serves it */

#define TEMPLATE_COVERED_FILES "/etc/passwd", "/etc/group", "/etc/hosts"

/* One of a device node's names: its real path, or a link. */
struct node_name {
    const char *node; /* as in the config */
    char *path;
    char *link; /* what the link says, or NULL */
};

struct template
{
    const struct sandbox_config *config;
    struct strings mount_points;
    struct strings system_mounts; /* the system paths that exist and are not links */
    struct strings account_covers;
    struct strings network_covers; /* mounts that a test with the runner's network goes without */
    ARRAY(struct node_name) node_names;
    int fuse_fd;
    struct error fuse_fault;
    bool scratch_on_disk; /* tmpfs lacks the user xattrs that an overlay needs before Linux 6.6 */
};

int template_enter(struct template *template, struct error *err);
/* Makes a /dev read-only, but not the nodes that are mounted in it. */
int template_seal_dev(const char *folder, struct error *err);
/* Makes the covers again from the runner's files as they are now. */
void template_renew_covers(struct template *template);
