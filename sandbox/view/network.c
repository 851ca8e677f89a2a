#include "sandbox/view/network.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/view/mounts.h"
#include "sandbox/view/template.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

/* After libc's headers, whose types it would otherwise define again. */
#include <linux/ipv6.h>

/* In a private network, these stand for the runner's outer addresses. */
#define OWN_IPV4 "127.0.0.2"
#define OWN_IPV6 "fd00::1"

enum {
    HOSTS_MAX_BYTES = 64 * 1024 * 1024
};

/* With AI_ADDRCONFIG, glibc finds not even localhost unless there is an address besides the usual
 * two. */
static void add_other_addresses(int socket_fd)
{
    struct ifreq request = { .ifr_name = "lo:1" };
    struct sockaddr_in address = { .sin_family = AF_INET };
    inet_pton(AF_INET, OWN_IPV4, &address.sin_addr);
    memcpy(&request.ifr_addr, &address, sizeof address);
    (void)ioctl(socket_fd, SIOCSIFADDR, &request);

    struct in6_ifreq request6 = { .ifr6_prefixlen = 128, .ifr6_ifindex = 1 };
    inet_pton(AF_INET6, OWN_IPV6, &request6.ifr6_addr);
    auto_close int socket6_fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    (void)ioctl(socket6_fd, SIOCSIFADDR, &request6);
}

int network_enter_new(struct error *err)
{
    if (unshare(CLONE_NEWNET) < 0)
        return error_set(err, errno, "cannot make a network namespace");
    auto_close int socket_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
    if (socket_fd < 0 || ioctl(socket_fd, SIOCSIFFLAGS, &request) < 0) {
        error_format(err, errno, "cannot bring loopback up");
        return err->code != EPERM
                   ? -1
                   : error_hint(err, "the agent has CAP_SYS_ADMIN but not CAP_NET_ADMIN; in "
                                     "Docker, add --cap-add NET_ADMIN");
    }
    add_other_addresses(socket_fd);
    int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "cannot open the network namespace") : fd;
}

static bool is_among(const struct ifaddrs *own, int family, const struct in6_addr *address)
{
    for (; own; own = own->ifa_next) {
        const struct sockaddr_in *v4 = (void *)own->ifa_addr;
        const struct sockaddr_in6 *v6 = (void *)own->ifa_addr;
        if (v4 && v4->sin_family == family &&
            (family == AF_INET ? memcmp(&v4->sin_addr, address, sizeof v4->sin_addr)
                               : memcmp(&v6->sin6_addr, address, sizeof *address)) == 0)
            return true;
    }
    return false;
}

/* Adds a line of /etc/hosts to `out`, with the test's own address if the line is about this
 * machine. Gives whether it has an IPv4 address for `host_name`. */
static bool add_hosts_line(char *line, const char *host_name, const struct ifaddrs *own,
                           struct buffer *out)
{
    auto_strings struct strings words = { 0 };
    line[strcspn(line, "#")] = 0;
    strings_split(&words, line, " \t\r");
    if (words.count < 2)
        return false;
    bool has_name = false;
    for (size_t i = 1; i < words.count; i++)
        has_name |= strcasecmp(words.items[i], host_name) == 0;
    const char *text = words.items[0];
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr address = { 0 };
    bool is_valid = inet_pton(family, text, &address) == 1;
    bool is_loopback =
        family == AF_INET ? address.s6_addr[0] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&address);
    if (!is_loopback && (has_name || (is_valid && is_among(own, family, &address))))
        buffer_format(out, "%s%s\n", family == AF_INET ? OWN_IPV4 : OWN_IPV6,
                      strstr(line, text) + strlen(text));
    else
        buffer_format(out, "%s\n", line);
    return has_name && family == AF_INET;
}

static bool cover_hosts(const char *path)
{
    auto_buffer struct buffer old = { 0 }, fresh = { 0 };
    struct utsname machine;
    if (file_read(AT_FDCWD, path, HOSTS_MAX_BYTES, &old) < 0 || uname(&machine) < 0)
        return false;
    struct ifaddrs *own = NULL;
    (void)getifaddrs(&own);
    bool has_name = false;
    for (char *rest = old.data, *line; (line = strsep(&rest, "\n"));)
        has_name |= add_hosts_line(line, machine.nodename, own, &fresh);
    freeifaddrs(own);
    /* The runner may have its name from a name server, which a test cannot ask. */
    if (!has_name)
        buffer_format(&fresh, OWN_IPV4 " %s\n", machine.nodename);
    return file_replace(TEMPLATE_COVERS "/hosts", fresh.data, fresh.size, 0644) == 0 &&
           mount_cover(TEMPLATE_COVERS "/hosts", path);
}

/* sysfs lists the interfaces of the network in which it was mounted. Mounting it again for each
 * test would take time, and lose the mounts below it. */
static bool cover_interfaces(const char *folder)
{
    struct stat info;
    struct error ignored;
    auto_free char *cover = xformat(TEMPLATE_COVERS "%s", folder);
    auto_free char *from = path_join(folder, "lo"), *to = path_join(cover, "lo");
    bool is_covered =
        lstat(from, &info) == 0 &&
        (S_ISLNK(info.st_mode) ? mount_copy_link : mount_bind)(from, to, &ignored) == 0 &&
        mount_cover(cover, folder);
    /* The cover has its own copy of this mount, and every mount here costs each test some time. */
    (void)umount2(to, MNT_DETACH | UMOUNT_NOFOLLOW);
    return is_covered;
}

void network_cover_files(struct strings *covers)
{
    static const char *const folders[] = { "/sys/class/net", "/sys/devices/virtual/net" };
    if (cover_hosts("/etc/hosts"))
        strings_add(covers, "/etc/hosts");
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (cover_interfaces(folders[i]))
            strings_add(covers, folders[i]);
}
