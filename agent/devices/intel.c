#include "agent/devices/intel.h"

#include <stdlib.h>
#include <unistd.h>

/* A built-in GPU always has this address. */
#define BUILT_IN "0000:00:02.0"

/* The first row that has a PCI product id counts. The ids are those of Linux's pciids.h and of
 * Intel's compute runtime. An architecture is named as sycl-ls prints it, which is where lit gets
 * it, and `also` is one more feature of lit's. A row with no architecture is for later products. */
static const struct product {
    unsigned first, last;
    const char *family, *architecture, *also;
} products[] = {
    /* clang-format off */
    { 0x8a50, 0x8a71, "gen11", "icllp" },
    { 0x9a00, 0x9aff, "gen12", "tgllp" },
    { 0x4c00, 0x4cff, "gen12", "rkl" },
    { 0x4680, 0x4693, "gen12", "adl_s" },
    { 0x46d0, 0x46df, "gen12", "adl_n" },
    { 0x4600, 0x46ff, "gen12", "adl_p" },
    { 0xa780, 0xa78f, "gen12", "adl_s" },
    { 0xa700, 0xa7ff, "gen12", "adl_p" },
    { 0x4900, 0x49ff, "dg1", "dg1" },

    { 0x4f80, 0x4f84, "dg2", "acm_g10" },
    { 0x4f85, 0x4f86, "dg2", "acm_g12" },
    { 0x4f87, 0x4f88, "dg2", "acm_g11" },
    { 0x5690, 0x5692, "dg2", "acm_g10" },
    { 0x5693, 0x5695, "dg2", "acm_g11" },
    { 0x5696, 0x5697, "dg2", "acm_g12" },
    { 0x56a0, 0x56a2, "dg2", "acm_g10" },
    { 0x56a3, 0x56a4, "dg2", "acm_g12" },
    { 0x56a5, 0x56a6, "dg2", "acm_g11" },
    { 0x56af, 0x56af, "dg2", "acm_g10" },
    { 0x56b0, 0x56b1, "dg2", "acm_g11" },
    { 0x56b2, 0x56b3, "dg2", "acm_g12" },
    { 0x56ba, 0x56bd, "dg2", "acm_g11" },
    { 0x56c1, 0x56c1, "dg2", "acm_g11" },
    { 0x56be, 0x56c2, "dg2", "acm_g10" },
    { 0x5600, 0x56ff, "dg2" },

    { 0x0bd4, 0x0bd4, "pvc", "pvc_vg", "gpu-intel-pvc-vg" },
    { 0x0bd5, 0x0bd5, "pvc", "pvc", "gpu-intel-pvc-2T" },
    { 0x0bda, 0x0bda, "pvc", "pvc", "gpu-intel-pvc-1T" },
    { 0x0b00, 0x0bff, "pvc", "pvc" },

    { 0x7d41, 0x7d41, "arl", "mtl_u" },
    { 0x7d67, 0x7d67, "arl", "mtl_u" },
    { 0xb640, 0xb640, "arl" },
    { 0x7d51, 0x7d51, "arl", "arl_h" },
    { 0x7dd1, 0x7dd1, "arl", "arl_h" },
    { 0x7d40, 0x7d45, "mtl", "mtl_u" },
    { 0x7d55, 0x7d55, "mtl", "mtl_h" },
    { 0x7dd5, 0x7dd5, "mtl", "mtl_h" },
    { 0x7d00, 0x7dff, "mtl" },

    { 0x6400, 0x64ff, "lnl", "lnl_m" },
    { 0xe200, 0xe21f, "bmg", "bmg_g21" },
    { 0xe220, 0xe223, "bmg", "bmg_g31" },
    { 0xe200, 0xe2ff, "bmg" },
    { 0xb090, 0xb09f, "ptl", "ptl_u" },
    { 0xb080, 0xb0bf, "ptl", "ptl_h" },
    { 0xb000, 0xb0ff, "ptl" },
    { 0xfd80, 0xfd81, "wcl", "wcl" },
    { 0xd741, 0xd742, "nvl", "nvl_u" },
    { 0xd745, 0xd745, "nvl", "nvl_u" },
    { 0xd740, 0xd744, "nvl", "nvl_s" },
    { 0xd74a, 0xd75f, "nvl", "nvl_p" },
    { 0x674c, 0x6750, "cri" },
    /* clang-format on */
};

/* Gives the family, or NULL. */
static const char *add_features(unsigned id, struct device *card)
{
    for (const struct product *row = products; row < products + COUNT_OF(products); row++) {
        if (id < row->first || id > row->last)
            continue;
        strings_format(&card->features, "gpu-intel-%s", row->family);
        if (row->also)
            strings_add(&card->features, row->also);
        if (row->architecture)
            strings_format(&card->features, "arch-intel_gpu_%s", row->architecture);
        return row->family;
    }
    return NULL;
}

/* Adds PREFIX0, PREFIX1 and so on, while they exist. */
static void add_numbered(const char *prefix, struct strings *folders)
{
    for (size_t i = 0; i < TILES_MAX; i++) {
        auto_free char *folder = xformat("%s%zu", prefix, i);
        if (access(folder, F_OK) < 0)
            return;
        strings_add(folders, folder);
    }
}

/* xe shows tiles. i915 shows only "GTs", which are tiles on a PVC but not on later GPUs. */
static void list_tiles(const struct pci_device *pci, struct strings *folders)
{
    auto_free char *of_xe = xformat("%s/tile", pci->folder);
    add_numbered(of_xe, folders);
    auto_strings struct strings names = { 0 };
    sysfs_list(pci->folder, "/drm", &names);
    array_each(name, &names) {
        auto_free char *of_i915 = xformat("%s/drm/%s/gt/gt", pci->folder, *name);
        if (!folders->count)
            add_numbered(of_i915, folders);
    }
}

void intel_add(const struct pci_device *pci, struct device *card, struct devices *devices)
{
    const char *family = add_features(pci->product, card);
    auto_strings struct strings tiles = { 0 };
    if (sysfs_add_render_node(pci, card) >= 0 && string_is(family, "pvc"))
        list_tiles(pci, &tiles);
    card->tile_count = (unsigned)LARGER(tiles.count, 1);
    if (card->tile_count == 1) {
        devices_add(devices, device_copy(card));
        return;
    }
    for (unsigned i = 0; i < tiles.count; i++) {
        struct device tile = device_new_part(card, PART_TILE, i ? tiles.items[i] : NULL);
        tile.part_number = i;
        devices_add(devices, tile);
    }
}

/* Level Zero lists the cards that it can open by their addresses, and a built-in one last. */
void intel_rank(struct devices *devices)
{
    struct device_rank next = { 0 }, rank = { 0 };
    for (int built_in = 0; built_in < 2; built_in++) {
        array_each(device, &devices->list) {
            if (!device->tile_count || string_is(device->pci, BUILT_IN) != built_in)
                continue;
            if (!device->part_number)
                rank = next;
            device->rank = rank;
            if (device_is_open_to_us(device))
                next = (struct device_rank){ rank.device + 1, rank.tile + device->tile_count };
        }
    }
}
