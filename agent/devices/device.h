/* A runner's GPUs. */
#pragma once

#include "agent/config/config.h"
#include "agent/config/device_set.h"

/* What tells who holds a device's memory. */
enum device_gauge {
    GAUGE_NONE,
    GAUGE_NVML,
    GAUGE_FDINFO
};

/* A card can be split into parts, each of which is a device. */
enum part_kind {
    PART_NONE,
    PART_MIG,       /* one of NVIDIA's compute instances */
    PART_PARTITION, /* AMD's */
    PART_TILE       /* Intel's */
};

enum {
    TILES_MAX = 4
};

/* The path of a MIG instance's nodes below /dev, up to their number. */
#define NVIDIA_CAPABILITY "nvidia-caps/nvidia-cap"

/* How many GPUs, and how many tiles, Level Zero or ROCm lists before a device. For Level Zero the
 * tiles of a card have the card's rank. */
struct device_rank {
    unsigned device, tile;
};

struct device {
    char *id, *model;
    char *driver;        /* its version, if the config gives one; see installed.h */
    char *version_file;  /* where the kernel tells the version, or NULL */
    char *uuid;          /* NVIDIA's */
    char *pci;           /* its address, by which the kernel log names it */
    char *check, *reset; /* the admin's commands */
    char *lock_path;     /* what agents flock to exclude each other */
    char *fault;         /* why it takes no tests, or NULL */
    char *layout;        /* changes when its card is split another way; NULL if that is unknown */
    struct strings nodes, features;
    unsigned shares, configured_shares;
    bool takes_one_process; /* NVIDIA's exclusive-process mode, so it has one share */
    bool is_lost;           /* its fault is one that a reset hook may mend */
    bool has_new_fault;     /* one that came after the agent's start, and so may go again */
    uint64_t memory_bytes;  /* 0 if unknown */
    bool ignores_memory;    /* the config says so */
    bool shares_memory;     /* with another device, so that what each uses cannot be told */
    enum device_gauge gauge;
    enum part_kind part;
    unsigned part_number; /* that of a tile, or of MIG's GPU instance */
    unsigned tile_count;  /* of an Intel GPU's card, and 0 for others */
    struct device_rank rank;
};

struct devices {
    ARRAY(struct device) list;
};

/* The folder below which GPUs and their drivers are looked for: "" for this machine. */
const char *devices_root(const struct agent_config *config);

struct device device_copy(const struct device *device);
void device_clear(struct device *device);
/* Does nothing if `model` is NULL or empty. */
void device_set_model(struct device *device, const char *model);
/* The first part keeps its card's lock, with a NULL `lock_path`, and its card's name. Both are what
 * an agent of the first release, which splits nothing, knows it by. */
struct device device_new_part(const struct device *card, enum part_kind kind,
                              const char *lock_path);
char *device_name_part(const char *card_id, unsigned number);
/* Gives it its configured shares, or as many as its mode allows. */
void device_settle_shares(struct device *device);
/* Has a part stand for all of its card. */
void device_forget_part(struct device *device);
/* What a test must be able to do with a node, as for access(). */
int device_node_access(const char *node);
/* Whether this process may open all of its nodes, of which it has some. */
bool device_is_open_to_us(const struct device *device);

/* Takes the device over. One too many is left out, with a message. */
void devices_add(struct devices *devices, struct device device);
void devices_clear(struct devices *devices);
/* Drops the others. */
void devices_keep(struct devices *devices, device_set which);

/* The device's place in the list, or -1. */
int devices_find(const struct devices *devices, const char *id);
/* The device at that place, and the other parts of its card. */
device_set devices_of_card(const struct devices *devices, size_t index);
/* What a drain or a reservation of that device covers: all of a card if it has the card's name. */
device_set devices_covered_by(const struct devices *devices, size_t index);
void devices_name(const struct devices *devices, device_set which, struct strings *ids);
bool devices_have_nvidia(const struct devices *devices);
/* Whether `fresh` can replace `old` in a running agent. Jobs know a device by its place, and
 * sandboxes can be given only the nodes that were there when the agent started. */
bool devices_are_same(const struct devices *old, const struct devices *fresh);
