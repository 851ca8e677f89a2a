#include "agent/devices/kernel_log.h"

#include "base/clock.h"
#include "base/fd.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define NVIDIA_PREFIX "NVRM: Xid ("
#define HEX "[0-9a-fA-F]"
#define PCI_SLOT HEX HEX HEX HEX "*:" HEX HEX ":" HEX HEX
/* Older kernels report amdgpu's timeouts by the function's name, with no address. */
#define AMD_TIMEOUT_PREFIX "[drm:amdgpu_job_timedout"
/* i915 cancels a request that ran for too long, and names the device only after this. */
#define FENCE_PREFIX "Fence expiration time out i915-"
#define INSTANCE_MARK " GPU-I:"

enum {
    RECORD_MAX_BYTES = 8192, /* /dev/kmsg refuses a read that is smaller than its record */
    XID_RECOVERY_ACTION = 154,
    READS_PER_TURN = 256,
    KERNEL_PRIORITY_MAX = 7 /* what a process writes to /dev/kmsg has another facility */
};

/* From R565 on, the driver says what an error needs: "... from 0x0 (None) to 0x1 (GPU Reset
 * Required)". */
static enum gpu_event classify_recovery(const char *text)
{
    const char *action = strrchr(text, '(');
    if (action && (strstr(action, "Reset") || strstr(action, "Reboot")))
        return GPU_FATAL;
    return action && string_after(action, "(None)") ? GPU_NO_EVENT : GPU_FAULT;
}

static enum gpu_event classify_xid(const char *after_address)
{
    /* Those after which NVIDIA's Xid catalog asks for a reset or a reboot. 155 is left out, since a
     * link that is put to sleep raises it too. */
    static const long fatal[] = { 48,  62,  64,  74,  79,  95,  110, 119,
                                  120, 136, 140, 143, 151, 156, 158 };
    /* The GPU stopped processing, or could not switch between programs. A test can cause these, so
     * the device's check decides. */
    static const long hangs[] = { 8, 46, 109 };
    long number = strtol(after_address, NULL, 10);
    if (number == XID_RECOVERY_ACTION)
        return classify_recovery(after_address);
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        if (number == fatal[i])
            return GPU_FATAL;
    for (size_t i = 0; i < COUNT_OF(hangs); i++)
        if (number == hangs[i])
            return GPU_HANG;
    return GPU_FAULT;
}

/* The PCI address with which a GPU driver's line begins, or NULL. The kernel also logs names that
 * tests choose, but only a process's 15 bytes can begin a line, and they cannot hold all this. */
static char *find_address(const char *line)
{
    const char *rest = string_after(line, NVIDIA_PREFIX);
    if (rest) {
        rest += string_after(rest, "PCI:") ? strlen("PCI:") : 0;
        /* NVIDIA leaves the function's number out. */
        auto_free char *slot = xstrndup(rest, strspn(rest, "0123456789abcdefABCDEF:"));
        return fnmatch(PCI_SLOT, slot, 0) == 0 ? xformat("%s.0", slot) : NULL;
    }
    if (!(rest = string_after(line, "i915 ")) && !(rest = string_after(line, "xe ")) &&
        !(rest = string_after(line, "amdgpu ")) && !(rest = string_after(line, FENCE_PREFIX)))
        return NULL;
    /* The dot comes before the function's one digit, and a colon after it. */
    auto_free char *word = xstrndup(rest, strspn(rest, "0123456789abcdef:") + strlen(".0:"));
    return fnmatch(PCI_SLOT ".[0-7]:", word, 0) == 0 ? xstrndup(word, strlen(word) - 1) : NULL;
}

/* What follows the driver's name and tags such as "[drm]", "*ERROR*" and "GT0:", which vary with
 * the kernel's version. */
static const char *skip_tags(const char *line)
{
    const char *word = line + strcspn(line, " ");
    for (;;) {
        word += strspn(word, " ");
        size_t size = strcspn(word, " ");
        if (!size || (*word != '[' && *word != '*' && word[size - 1] != ':'))
            return word;
        word += size;
    }
}

enum gpu_event kernel_log_classify(const char *line)
{
    /* Hangs and fatal errors match from the start, since later parts hold names that
     * tests choose. */
    static const struct {
        const char *driver, *glob;
        enum gpu_event event;
    } patterns[] = {
        /* DRM says this for any driver that has given up. */
        { "", "device wedged, needs recovery*", GPU_FATAL },
        { FENCE_PREFIX, "*", GPU_HANG },
        { "i915 ", "Failed to reset chip*", GPU_FATAL },
        { "i915 ", "Failed to initialise HW following reset*", GPU_FATAL },
        { "i915 ", "Failed to *initialize GPU*, declaring it wedged*", GPU_FATAL },
        { "i915 ", "GPU HANG: ecode *", GPU_HANG },
        { "xe ", "Xe has declared device * as wedged*", GPU_FATAL },
        { "xe ", "Timedout job:*", GPU_HANG },
        { "xe ", "Engine reset:*", GPU_HANG },
        { "xe ", "Engine memory CAT error*", GPU_FAULT },
        { "xe ", "Fault response: Unsuccessful*", GPU_FAULT },
        { "amdgpu ", "GPU reset(*) failed*", GPU_FATAL },
        { "amdgpu ", "GPU reset end with ret = -*", GPU_FATAL },
        { "amdgpu ", "device lost from bus*", GPU_FATAL },
        { "amdgpu ", "ring * timeout*", GPU_HANG },
        /* Compute queues have no ring. The driver resets the GPU after these, often with success.
         */
        { "amdgpu ", "MES might be in unrecoverable state*", GPU_HANG },
        { "amdgpu ", "The cp might be in an unrecoverable state*", GPU_HANG },
        { "amdgpu ", "qcm fence wait loop timeout expired*", GPU_HANG },
        { "amdgpu ", "Queue preemption failed*", GPU_HANG },
        { "amdgpu ", "GPU reset begin!*", GPU_HANG },
        { AMD_TIMEOUT_PREFIX, "ring * timeout*", GPU_HANG },
        { "amdgpu ", "*page fault*", GPU_FAULT },
    };
    auto_free char *address = find_address(line);
    if (!address && !string_after(line, AMD_TIMEOUT_PREFIX))
        return GPU_NO_EVENT;
    const char *end = string_after(line, NVIDIA_PREFIX) ? strstr(line, "): ") : NULL;
    if (end)
        return classify_xid(end + strlen("): "));
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (string_after(line, patterns[i].driver) &&
            fnmatch(patterns[i].glob, skip_tags(line), 0) == 0)
            return patterns[i].event;
    return GPU_NO_EVENT;
}

/* An Xid may name the MIG instance that it is about. A fatal one still stops the whole card. */
static bool is_of_other_instance(const char *line, const struct device *device)
{
    const char *mark = device->part == PART_MIG ? strstr(line, INSTANCE_MARK) : NULL;
    return mark && mark < line + strcspn(line, ")") &&
           strtoul(mark + strlen(INSTANCE_MARK), NULL, 10) != device->part_number &&
           kernel_log_classify(line) != GPU_FATAL;
}

device_set kernel_log_find_devices(const char *line, const struct devices *devices)
{
    auto_free char *address = find_address(line);
    bool any_amd = string_after(line, AMD_TIMEOUT_PREFIX) != NULL;
    device_set found = 0;
    for (size_t i = 0; i < devices->list.count; i++) {
        const struct device *device = &devices->list.items[i];
        if ((address && device->pci && strcasecmp(address, device->pci) == 0 &&
             !is_of_other_instance(line, device)) ||
            (any_amd && strings_contain(&device->features, "amd")))
            found |= device_set_of(i);
    }
    return found;
}

static void take_line(struct kernel_log *log, const char *line)
{
    /* A record is "PRIORITY,NUMBER,TIME,FLAGS;TEXT", and lines that start with a blank
     * may follow. */
    char *end;
    long priority = strtol(line, &end, 10);
    bool is_record = end != line && *end == ',' && strchr(end, ';');
    if (line[0] == ' ' || (is_record && priority > KERNEL_PRIORITY_MAX))
        return;
    const char *text = is_record ? strchr(end, ';') + 1 : line;
    size_t stamp_size = strspn(text, "[ 0123456789.");
    if (stamp_size && string_after(text + stamp_size, "] ")) /* as dmesg prints it */
        text += stamp_size + strlen("] ");
    enum gpu_event event = kernel_log_classify(text);
    device_set devices = event ? kernel_log_find_devices(text, log->devices) : 0;
    if (!devices)
        return;
    struct kernel_line *kept = &log->lines[log->line_count++ % KERNEL_LOG_LINES];
    free(kept->text);
    *kept = (struct kernel_line){ xstrdup(text), devices, clock_ms() };
    log->on_event(log->context, devices, event, text);
}

void kernel_log_catch_up(struct kernel_log *log)
{
    for (int i = 0; i < READS_PER_TURN && log->fd >= 0; i++) {
        ssize_t got =
            read(log->fd, buffer_reserve(&log->unread, RECORD_MAX_BYTES), RECORD_MAX_BYTES);
        if (got < 0 && errno == EPIPE) /* records were overwritten; the next read goes on */
            continue;
        if (got == 0 || (got < 0 && errno != EAGAIN))
            watch_stop(&log->readable);
        if (got <= 0)
            return;
        buffer_commit(&log->unread, (size_t)got);
        for (char *end; (end = memchr(log->unread.data, '\n', log->unread.size));) {
            *end = 0;
            take_line(log, log->unread.data);
            buffer_consume(&log->unread, (size_t)(end - log->unread.data) + 1);
        }
        if (log->unread.size > RECORD_MAX_BYTES)
            buffer_clear(&log->unread);
    }
}

static void on_readable(void *context)
{
    kernel_log_catch_up(context);
}

void kernel_log_open(struct kernel_log *log, const char *path)
{
    log->fd = -1;
    bool wanted = false;
    array_each(device, &log->devices->list)
        wanted |= device->pci != NULL;
    if (!wanted || string_is(path, "no"))
        return;
    /* A FIFO that its reader also holds open for writing outlives its other writers. */
    struct stat info = { 0 };
    int mode = stat(path, &info) == 0 && S_ISFIFO(info.st_mode) ? O_RDWR : O_RDONLY;
    if ((log->fd = open(path, mode | O_NONBLOCK | O_CLOEXEC | O_NOCTTY)) < 0) {
        log->fault = xformat("cannot read %s: %s", path, strerror(errno));
        return;
    }
    (void)lseek(log->fd, 0, SEEK_END);
    watch_init_read(&log->readable, log->fd, on_readable, log);
    watch_start(&log->readable);
}

void kernel_log_close(struct kernel_log *log)
{
    watch_clear(&log->readable);
    fd_close(&log->fd);
    buffer_clear(&log->unread);
    for (size_t i = 0; i < KERNEL_LOG_LINES; i++)
        free(log->lines[i].text);
    free(log->fault);
}

void kernel_log_collect(struct kernel_log *log, device_set devices, uint64_t since_ms,
                        struct strings *out)
{
    kernel_log_catch_up(log);
    for (size_t i = log->line_count - SMALLER(log->line_count, KERNEL_LOG_LINES);
         i < log->line_count; i++) {
        const struct kernel_line *line = &log->lines[i % KERNEL_LOG_LINES];
        if ((line->devices & devices) && line->time_ms >= since_ms)
            strings_add(out, line->text);
    }
}
