#include "controller/images/registry.h"

#include "base/path.h"
#include "base/process.h"
#include "controller/images/layout.h"

enum {
    RESOLVE_TIMEOUT_MS = 2 * 60 * 1000,
    COPY_TIMEOUT_MS = 6 * 60 * 60 * 1000
};

/* As with Docker, a registry on this machine needs no TLS. */
static bool is_on_loopback(const char *reference)
{
    const char *host = reference + strlen("docker://");
    auto_free char *name = xstrndup(host, strcspn(host, ":/"));
    return strchr(host, '/') &&
           (string_is(name, "localhost") || string_after(host, "[::1]") ||
            (string_after(name, "127.") && !name[strspn(name, "0123456789.")]));
}

static int run_skopeo(const char *const *words, uint64_t timeout_ms, struct buffer *out,
                      struct error *err)
{
    if (process_capture(words, timeout_ms, out, err) == 0)
        return 0;
    if (err->code == ENOENT)
        return error_set(err, 0,
                         "a registry is reached through skopeo, which is not in PATH\ninstall it, "
                         "or give --image a file from 'docker save'");
    return -1;
}

int registry_resolve(const char *reference, struct digest *ret, struct error *err)
{
    const char *at = strchr(reference, '@');
    if (at)
        return digest_parse(at + 1, ret) ? 0
                                         : error_set(err, 0, "'%s' is no SHA-256 digest", at + 1);
    auto_buffer struct buffer manifest = { 0 };
    const char *words[] = { "skopeo",
                            "inspect",
                            "--raw",
                            reference,
                            is_on_loopback(reference) ? "--tls-verify=false" : NULL,
                            NULL };
    if (run_skopeo(words, RESOLVE_TIMEOUT_MS, &manifest, err) < 0)
        return -1;
    *ret = digest_of(buffer_text(&manifest), manifest.size);
    return 0;
}

/* By digest, since the tag may have moved meanwhile. */
int registry_copy(const char *reference, const struct digest *digest, const char *folder,
                  struct error *err)
{
    /* skopeo would take the path to end there, and has no way to escape it. */
    if (strchr(folder, ':'))
        return error_set(err, 0,
                         "skopeo cannot write to %s, as that has a colon\nname another cache "
                         "folder with XDG_CACHE_HOME",
                         folder);
    auto_free char *name = xstrndup(reference, strcspn(reference, "@"));
    char *last = strrchr(name, '/');
    last[strcspn(last, ":")] = 0;
    auto_free char *source = xformat("%s@sha256:%s", name, digest_to_hex(digest).text),
                   *target = xformat("oci:%s:image", folder);
    auto_buffer struct buffer ignored = { 0 };
    const char *words[] = { "skopeo",
                            "copy",
                            "--quiet",
                            "--remove-signatures",
                            source,
                            target,
                            is_on_loopback(reference) ? "--src-tls-verify=false" : NULL,
                            NULL };
    return run_skopeo(words, COPY_TIMEOUT_MS, &ignored, err);
}
