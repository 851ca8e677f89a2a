#include "agent/devices/kernel_log.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void lines_are_judged_and_traced_to_their_device(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        enum gpu_event event;
        device_set devices;
    } cases[] = {
        { "NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus.", GPU_FATAL, 1 },
        { "NVRM: Xid (0000:3B:00): 48, an uncorrectable error", GPU_FATAL, 1 },
        { "NVRM: Xid (PCI:0000:3b:00): 8, pid=7", GPU_HANG, 1 },
        { "NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=x): 79", GPU_FAULT, 1 },
        { "NVRM: Xid (PCI:0000:3c:00): 79", GPU_FATAL, 0 },
        { "i915 0000:00:02.0: [drm] GPU HANG: ecode 12:1:85dffffb, in test [7]", GPU_HANG, 2 },
        { "i915 0000:00:02.0: [drm] *ERROR* GT0: Failed to reset chip", GPU_FATAL, 2 },
        { "xe 0000:00:02.0: [drm] GT0: Timedout job: seqno=7, in test [7]", GPU_HANG, 2 },
        { "xe 0000:00:02.0: [drm] GT0: Engine reset: engine_class=ccs", GPU_HANG, 2 },
        { "xe 0000:00:02.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:00:02.0 as wedged.",
          GPU_FATAL, 2 },
        { "amdgpu 0000:0a:00.0: amdgpu: ring comp_1.0.0 timeout, signaled seq=3", GPU_HANG, 4 },
        { "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout", GPU_HANG, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: GPU reset(2) failed", GPU_FATAL, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: GPU reset(2) succeeded!", GPU_NO_EVENT, 4 },
        { "amdgpu 0000:0a:00.0: [drm] device wedged, but recovered through reset", GPU_NO_EVENT,
          4 },
        { "amdgpu 0000:0a:00.0: amdgpu: [gfxhub0] no-retry page fault", GPU_FAULT, 4 },
        { "snd_hda_intel 0000:3b:00.1: Failed to reset chip", GPU_NO_EVENT, 0 },
        { "NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 95, pid=7, name=0000:0a:00.0", GPU_FATAL, 1 },
        { "NVRM: Xid (PCI:0000:3b:00): 143, no start", GPU_FATAL, 1 },
        { "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 "
          "(Node Reboot Required)",
          GPU_FATAL, 1 },
        { "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset "
          "Required) to 0x0 (None)",
          GPU_NO_EVENT, 1 },
        { "i915 0000:00:02.0: [drm] *ERROR* GT0: Failed to initialise HW following reset (-5)",
          GPU_FATAL, 2 },
        { "i915 0000:00:02.0: Failed to re-initialize GPU[0], declaring it wedged!", GPU_FATAL, 2 },
        { "xe 0000:00:02.0: [drm] Tile0: GT0: Engine memory CAT error [18]: class=ccs", GPU_FAULT,
          2 },
        { "xe 0000:00:02.0: [drm] Tile0: GT0: Fault response: Unsuccessful -ENOENT", GPU_FAULT, 2 },
        { "amdgpu 0000:0a:00.0: GPU reset(2) failed with error -62", GPU_FATAL, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: MES might be in unrecoverable state, issue a GPU reset",
          GPU_HANG, 4 },
        { "amdgpu 0000:0a:00.0: GPU reset begin!. Source:  3", GPU_HANG, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: qcm fence wait loop timeout expired", GPU_HANG, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: Queue preemption failed for queue", GPU_HANG, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: GPU reset end with ret = -110", GPU_FATAL, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu: device lost from bus!", GPU_FATAL, 4 },
        { "xe 0000:00:02.0: [drm] device wedged, needs recovery", GPU_FATAL, 2 },
        { "i915 0000:00:02.0: [drm] device wedged, needs recovery", GPU_FATAL, 2 },
        { "amdgpu 0000:0a:00.0: [drm] device wedged, but no recovery needed", GPU_NO_EVENT, 4 },
        { "Fence expiration time out i915-0000:00:02.0:test[7]:1a!", GPU_HANG, 2 },
        { "Fence expiration time out i915-0000:00:02.0:0000:0a:00.0:2!", GPU_HANG, 2 },
        /* A test names its process and its threads. */
        { "Fence expiratio[7]: segfault at 0 in n time out i915-0000:00:02.0:", GPU_NO_EVENT, 0 },
        { "amdgpu 0000:0a:00.0: amdgpu:  in process GPU reset begin! pid 7", GPU_NO_EVENT, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu:  in process GPU reset( pid 7 thread ) failed pid 8",
          GPU_NO_EVENT, 4 },
        { "amdgpu 0000:0a:00.0: amdgpu:  in process string pid 7 thread timeout pid 8",
          GPU_NO_EVENT, 4 },
        /* The names of a crashed program and of its file are the test's choice. */
        { "x[7]: segfault at 0 in NVRM: Xid (PCI:0000:3b:00): 79[400000+1000]", GPU_NO_EVENT, 0 },
        { "NVRM: Xid (PCI:[7]: segfault at 0 in 0000:3b:00): 79[400000+1000]", GPU_NO_EVENT, 0 },
        { "xe 0000:00:02.0[7]: segfault at 0 in Engine reset:[400000+1000]", GPU_NO_EVENT, 0 },
    };
    struct device list[] = { { .pci = (char *)"0000:3b:00.0" },
                             { .pci = (char *)"0000:00:02.0" },
                             { .pci = (char *)"0000:0a:00.0" },
                             { 0 } };
    strings_add(&list[2].features, "amd");
    struct devices devices = { { list, COUNT_OF(list) } };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (kernel_log_classify(cases[i].line) != cases[i].event ||
            kernel_log_find_devices(cases[i].line, &devices) != cases[i].devices)
            fail_msg("misread: %s", cases[i].line);
    strings_clear(&list[2].features);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_are_judged_and_traced_to_their_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
