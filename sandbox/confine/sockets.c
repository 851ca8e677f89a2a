#include "sandbox/confine/sockets.h"

#include "base/fd.h"
#include "base/path.h"
#include "sandbox/confine/rules.h"
#include "sandbox/crash/maps.h"
#include "sandbox/processes.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#define NET_ALLOWS_IT "; --net allows it"

enum {
    PORT_OF_DNS = 53,
    STATE_LISTEN = 0x0a,
    FIELD_ADDRESS = 1, /* these are columns of /proc/net/tcp and udp */
    FIELD_STATE = 3,
    FIELD_INODE = 9,
    FIELD_UNIX_INODE = 6, /* and these of /proc/net/unix */
    FIELD_UNIX_NAME = 7
};

struct any_address {
    size_t size;
    union {
        sa_family_t family;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        char bytes[sizeof(struct sockaddr_storage) + 1]; /* so a path always ends */
    };
};

/* An IPv4 address is in its IPv6 form, ::ffff:A.B.C.D. */
struct ip_endpoint {
    struct in6_addr host;
    unsigned port;
};

enum owner {
    OWNER_NONE,
    OWNER_TEST,
    OWNER_OTHER
};

static char *socket_path(const struct held_call *call)
{
    return xformat("/proc/%d/fd/%d", call->tid, (int)call->arguments[0]);
}

static enum owner owner_of(const struct sockets *sockets, const char *inode_text)
{
    ino_t inode = strtoull(inode_text, NULL, 10);
    for (size_t i = sockets->own.count; i--;)
        if (sockets->own.items[i] == inode)
            return OWNER_TEST;
    return OWNER_OTHER;
}

static int tie_to_loopback(int fd)
{
    return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo");
}

static struct guard_verdict make_socket(struct sockets *sockets, const struct held_call *call)
{
    int family = (int)call->arguments[0], type = (int)call->arguments[1],
        protocol = (int)call->arguments[2], kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
    if ((kind != SOCK_STREAM && kind != SOCK_DGRAM) ||
        (protocol && protocol != IPPROTO_TCP && protocol != IPPROTO_UDP))
        return guard_refuse(EPROTONOSUPPORT, xstrdup("the sandbox denied an IP socket that is "
                                                     "neither TCP nor UDP" NET_ALLOWS_IT));
    struct stat info;
    auto_close int fd = socket(family, type | SOCK_CLOEXEC, protocol);
    if (fd < 0 || tie_to_loopback(fd) < 0 || fstat(fd, &info) < 0)
        return guard_give(-errno);
    array_push(&sockets->own, info.st_ino);
    return guard_give_fd(fd_take(&fd), type & SOCK_CLOEXEC);
}

static struct in6_addr from_ipv4(in_addr_t address)
{
    return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address } };
}

static struct ip_endpoint endpoint_of(const struct any_address *address)
{
    return address->family == AF_INET6
               ? (struct ip_endpoint){ address->v6.sin6_addr, ntohs(address->v6.sin6_port) }
               : (struct ip_endpoint){ from_ipv4(address->v4.sin_addr.s_addr),
                                       ntohs(address->v4.sin_port) };
}

static bool is_any(const struct in6_addr *host)
{
    return IN6_IS_ADDR_UNSPECIFIED(host) || (IN6_IS_ADDR_V4MAPPED(host) && !host->s6_addr32[3]);
}

static bool is_loopback(const struct in6_addr *host)
{
    return IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

static struct guard_verdict refuse_endpoint(int code, const struct ip_endpoint *endpoint,
                                            const char *why)
{
    char host[INET6_ADDRSTRLEN];
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&endpoint->host);
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &endpoint->host.s6_addr32[is_ipv4 ? 3 : 0], host,
              sizeof host);
    return guard_refuse(code, xformat("the sandbox denied port %u of %s, %s" NET_ALLOWS_IT,
                                      endpoint->port, host, why));
}

/* With SO_REUSEPORT, the kernel would give the test a part of the other program's callers. */
static struct guard_verdict refuse_port(unsigned port)
{
    return guard_refuse(EADDRINUSE,
                        xformat("another program or test on the runner has port %u; only "
                                "--sandbox full gives a test ports of its own",
                                port));
}

/* "0100007F:1F90", or with four such words. Each word is as it lies in memory. */
static struct ip_endpoint parse_endpoint(const char *text)
{
    struct ip_endpoint endpoint = { from_ipv4(0) };
    size_t length = strcspn(text, ":"), words = SMALLER(length / 8, 4);
    for (size_t i = 0; i < words; i++) {
        char word[9] = "";
        memcpy(word, text + 8 * i, 8);
        endpoint.host.s6_addr32[4 - words + i] = (uint32_t)strtoul(word, NULL, 16);
    }
    endpoint.port = text[length] ? (unsigned)strtoul(text + length + 1, NULL, 16) : 0;
    return endpoint;
}

/* The kernel gives a packet to the socket for which this is highest, and to none with 0. */
static int closeness(const struct ip_endpoint *bound, const struct ip_endpoint *wanted)
{
    if (bound->port != wanted->port)
        return 0;
    if (IN6_ARE_ADDR_EQUAL(&bound->host, &wanted->host))
        return 3;
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&bound->host);
    if (!is_any(&bound->host) || (is_ipv4 && !IN6_IS_ADDR_V4MAPPED(&wanted->host)))
        return 0;
    return is_ipv4 ? 2 : 1;
}

static bool read_row(FILE *table, struct strings *fields)
{
    auto_free char *line = NULL;
    strings_clear(fields);
    if (getline(&line, &(size_t){ 0 }, table) < 0)
        return false;
    strings_split(fields, line, " \n");
    return true;
}

static enum owner find_receiver(const struct sockets *sockets, bool is_tcp,
                                const struct ip_endpoint *wanted)
{
    enum owner owner = OWNER_NONE;
    int best = 0;
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        auto_free char *path = xformat("/proc/net/%s%s", is_tcp ? "tcp" : "udp", ipv6 ? "6" : "");
        auto_strings struct strings row = { 0 };
        FILE *table = fopen(path, "re");
        if (!table && !ipv6)
            return OWNER_OTHER;
        for (bool more = table && read_row(table, &row); more && read_row(table, &row);) {
            /* Listeners come first, and connections can be many. */
            if (row.count <= FIELD_INODE ||
                (is_tcp && strtol(row.items[FIELD_STATE], NULL, 16) != STATE_LISTEN))
                break;
            struct ip_endpoint bound = parse_endpoint(row.items[FIELD_ADDRESS]);
            int score = closeness(&bound, wanted);
            if (score > best || (score == best && owner == OWNER_TEST))
                owner = owner_of(sockets, row.items[FIELD_INODE]);
            best = LARGER(best, score);
        }
        if (table)
            fclose(table);
    }
    return owner;
}

/* The kernel unties a UDP socket as it disconnects it, so the init does that and ties it again. */
static struct guard_verdict disconnect(const struct held_call *call)
{
    auto_close int pidfd = (int)syscall(SYS_pidfd_open, thread_owner(call->tid), 0);
    auto_close int fd = (int)syscall(SYS_pidfd_getfd, pidfd, (int)call->arguments[0], 0);
    if (fd < 0)
        return guard_refuse(EPERM, xstrdup("the sandbox denied disconnecting a UDP socket, as "
                                           "this runner denies pidfd_getfd" NET_ALLOWS_IT));
    struct sockaddr none = { AF_UNSPEC };
    return guard_give(connect(fd, &none, sizeof none) < 0 || tie_to_loopback(fd) < 0 ? -errno : 0);
}

static struct guard_verdict judge_ip(const struct sockets *sockets, const struct held_call *call,
                                     const struct any_address *address)
{
    char protocol[32] = "";
    auto_free char *path = socket_path(call);
    if (getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1) < 0)
        return guard_give(errno == ENOENT ? -EBADF : -ENOTSOCK);
    bool is_tcp = string_after(protocol, "TCP"), binds = call->number == SYS_bind;
    if (!is_tcp && !string_after(protocol, "UDP"))
        return guard_go_on();
    /* With no family, connect() undoes a connection, and UDP sends as to an IPv4 address. */
    if (address->family == AF_UNSPEC && call->number == SYS_connect)
        return is_tcp ? guard_go_on() : disconnect(call);
    struct ip_endpoint endpoint = endpoint_of(address);
    if (is_any(&endpoint.host))
        endpoint.host = IN6_IS_ADDR_V4MAPPED(&endpoint.host) ? from_ipv4(htonl(INADDR_LOOPBACK))
                                                             : in6addr_loopback;
    if (!is_loopback(&endpoint.host))
        return refuse_endpoint(binds ? EADDRNOTAVAIL : ENETUNREACH, &endpoint,
                               "which is no loopback address");
    enum owner owner = endpoint.port ? find_receiver(sockets, is_tcp, &endpoint) : OWNER_NONE;
    /* Docker leads this port to its name server by a rule of NAT, which no table here shows. */
    if (owner == OWNER_NONE && endpoint.port == PORT_OF_DNS && !binds)
        return refuse_endpoint(ECONNREFUSED, &endpoint, "which is for a name server");
    if (owner != OWNER_OTHER)
        return guard_go_on();
    return binds ? refuse_port(endpoint.port)
                 : refuse_endpoint(ECONNREFUSED, &endpoint, "which is another program's");
}

/* The table shows each NUL in a name as "@". */
static enum owner find_abstract(const struct sockets *sockets, const char *name)
{
    enum owner owner = OWNER_NONE;
    auto_strings struct strings row = { 0 }, words = { 0 };
    strings_split(&words, name, " \n");
    FILE *table = fopen("/proc/net/unix", "re");
    while (table && owner != OWNER_TEST && read_row(table, &row)) {
        bool matches = row.count == FIELD_UNIX_NAME + words.count;
        for (size_t i = 0; matches && i < words.count; i++)
            matches = string_is(row.items[FIELD_UNIX_NAME + i], words.items[i]);
        if (matches)
            owner = owner_of(sockets, row.items[FIELD_UNIX_INODE]);
    }
    if (table)
        fclose(table);
    return owner;
}

static struct guard_verdict judge_abstract(struct sockets *sockets, const struct held_call *call,
                                           struct any_address *address)
{
    if (sockets->spec->net || sockets->config->landlock_abi >= RULES_ABI_SCOPES)
        return guard_go_on();
    if (call->number == SYS_bind) {
        struct stat info;
        auto_free char *path = socket_path(call);
        if (stat(path, &info) == 0)
            array_push(&sockets->own, info.st_ino);
        return guard_go_on();
    }
    size_t start = offsetof(struct sockaddr_un, sun_path);
    for (size_t i = start; i < address->size; i++)
        if (!address->bytes[i])
            address->bytes[i] = '@';
    enum owner owner = find_abstract(sockets, address->bytes + start);
    if (owner == OWNER_OTHER)
        return guard_refuse(EPERM, xstrdup("the sandbox denied an abstract Unix socket of another "
                                           "program's" NET_ALLOWS_IT));
    return owner == OWNER_TEST ? guard_go_on() : guard_give(-ECONNREFUSED);
}

static bool lies_in_any(const char *real, const struct strings *paths)
{
    array_each(path, paths) {
        auto_free char *other = realpath(*path, NULL);
        if (other && path_below(real, other))
            return true;
    }
    return false;
}

static struct guard_verdict judge_path(const struct sockets *sockets, const struct held_call *call,
                                       const char *path)
{
    const struct sandbox_config *config = sockets->config;
    if (call->number == SYS_bind || config->landlock_abi >= RULES_ABI_UNIX_SOCKETS)
        return guard_go_on();
    const char *in_self = path_below(path, "/proc/self");
    auto_free char *start = xformat("/proc/%d%s", call->tid, in_self ? "" : "/cwd"),
                   *whole = path_join(start, in_self ? in_self : path);
    auto_free char *real = realpath(whole, NULL);
    if (!real)
        return guard_give(-errno);
    auto_free char *scratch = realpath(sockets->spec->scratch, NULL);
    bool is_shown =
        lies_in_any(real, &config->system_paths) && !lies_in_any(real, &config->hidden_paths);
    return is_shown || (scratch && path_below(real, scratch)) ? guard_go_on() : guard_give(-EACCES);
}

static struct guard_verdict judge_address(struct sockets *sockets, const struct held_call *call,
                                          uint64_t pointer, socklen_t size)
{
    struct any_address address = { .size = SMALLER(size, sizeof(struct sockaddr_storage)),
                                   .bytes = { 0 } };
    if (!pointer || size < sizeof address.family)
        return guard_go_on();
    if (!memory_read(call->tid, pointer, address.bytes, address.size))
        return guard_give(-EFAULT);
    if (address.family == AF_UNIX)
        return address.local.sun_path[0] ? judge_path(sockets, call, address.local.sun_path)
                                         : judge_abstract(sockets, call, &address);
    bool is_ip =
        address.family == AF_INET || address.family == AF_INET6 || address.family == AF_UNSPEC;
    return is_ip && !sockets->spec->net ? judge_ip(sockets, call, &address) : guard_go_on();
}

static struct guard_verdict judge_messages(struct sockets *sockets, const struct held_call *call,
                                           unsigned count)
{
    struct guard_verdict verdict = guard_go_on();
    for (size_t i = 0; i < SMALLER(count, UIO_MAXIOV) && verdict.action == GUARD_GO_ON; i++) {
        struct msghdr message;
        if (!memory_read(call->tid, call->arguments[1] + i * sizeof(struct mmsghdr), &message,
                         sizeof message))
            return guard_give(-EFAULT);
        verdict = judge_address(sockets, call, (uintptr_t)message.msg_name, message.msg_namelen);
    }
    return verdict;
}

struct guard_verdict sockets_judge(struct sockets *sockets, const struct held_call *call)
{
    const uint64_t *arguments = call->arguments;
    switch (call->number) {
    case SYS_socket:
        return make_socket(sockets, call);
    case SYS_sendmsg:
        return judge_messages(sockets, call, 1);
    case SYS_sendmmsg:
        return judge_messages(sockets, call, (unsigned)arguments[2]);
    case SYS_sendto:
        return judge_address(sockets, call, arguments[4], (socklen_t)arguments[5]);
    default:
        return judge_address(sockets, call, arguments[1], (socklen_t)arguments[2]);
    }
}
