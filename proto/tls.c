#include "proto/tls.h"

#include "base/fd.h"
#include "base/path.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

enum {
    UNSENT_MAX_BYTES = 256 * 1024,
    READ_AHEAD_BYTES = 128 * 1024,
    RECORD_BYTES = 16 * 1024,
    BATCH_BYTES = 4 * RECORD_BYTES,
    SEALED_BATCH_BYTES = BATCH_BYTES + RECORD_BYTES + 1024
};

struct tls_context {
    SSL_CTX *ssl;
    enum tls_role role;
    char *identity_path;
    struct identity identity;
    struct revoked revoked;
    char *more_revoked; /* the path of a second list, or NULL */
};

struct tls_transport {
    struct transport base;
    SSL *ssl;
    struct tls_context *context;
    char *host_name;     /* NULL on a runner */
    size_t sealed_bytes; /* of the caller's next ones, which are in records already */
    bool failed;
};

static int check_runner_identity(const struct identity *identity, const char *path,
                                 struct error *err)
{
    if (X509_check_purpose(identity->certificate, X509_PURPOSE_SSL_SERVER, 0) != 1)
        return error_set(
            err, 0, "%s is not a runner's identity\nmake one with 'rrun pki issue DIR --host NAME'",
            path);
    if (X509_cmp_current_time(X509_get0_notAfter(identity->certificate)) < 0)
        return error_set(err, 0,
                         "the certificate in %s has expired\nmake a new one with 'rrun pki issue'",
                         path);
    return 0;
}

void tls_add_revoked_path(struct tls_context *context, const char *path)
{
    free(context->more_revoked);
    context->more_revoked = xstrdup(path);
}

/* Identities of several labs may share a folder, so another CA's list there is no fault. */
static int load_revoked(struct tls_context *context, const char *path, struct error *err)
{
    auto_buffer struct buffer pem = { 0 };
    return path && revoked_load(&context->revoked, path, &pem, err) < 0 && err->code != EKEYREJECTED
               ? -1
               : 0;
}

int tls_refresh_revoked(struct tls_context *context, struct error *err)
{
    auto_free char *folder = path_parent(context->identity_path),
                   *path = path_join(folder, REVOKED_FILE);
    struct error other;
    if (load_revoked(context, context->more_revoked, err) == 0)
        return load_revoked(context, path, err);
    (void)load_revoked(context, path, &other);
    return -1;
}

struct revoked *tls_revoked(struct tls_context *context)
{
    return &context->revoked;
}

const char *tls_distrust(const struct tls_context *context, X509 *certificate)
{
    if (X509_check_issued(context->identity.authority, certificate) != X509_V_OK)
        return "is from a CA that the runner no longer uses";
    return revoked_has(&context->revoked, certificate) ? "has been revoked" : NULL;
}

static int judge_peer(int is_sound, X509_STORE_CTX *chain)
{
    if (!is_sound || X509_STORE_CTX_get_error_depth(chain) != 0)
        return is_sound;
    const struct tls_transport *tls =
        SSL_get_app_data(X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx()));
    struct error ignored;
    (void)tls_refresh_revoked(tls->context, &ignored);
    if (!revoked_has(&tls->context->revoked, X509_STORE_CTX_get0_cert(chain)))
        return 1;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_REVOKED);
    return 0;
}

static bool configure(SSL_CTX *ssl, const struct identity *identity, enum tls_role role)
{
    /* The purpose keeps the two roles apart: a runner's certificate cannot drive another runner. */
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, judge_peer);
    SSL_CTX_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                              SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
/* By default, OpenSSL 3.2 would decompress certificates from peers that it has not yet checked. */
#ifdef SSL_OP_NO_RX_CERTIFICATE_COMPRESSION
    SSL_CTX_set_options(ssl, SSL_OP_NO_RX_CERTIFICATE_COMPRESSION);
#endif
    SSL_CTX_set_read_ahead(ssl, 1);
    SSL_CTX_set_default_read_buffer_len(ssl, READ_AHEAD_BYTES);
    return SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) == 1 &&
           SSL_CTX_set_num_tickets(ssl, 0) == 1 &&
           SSL_CTX_set_ciphersuites(
               ssl, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256") ==
               1 &&
           SSL_CTX_set_purpose(ssl, role == TLS_RUNNER ? X509_PURPOSE_SSL_CLIENT
                                                       : X509_PURPOSE_SSL_SERVER) == 1 &&
           SSL_CTX_use_certificate(ssl, identity->certificate) == 1 &&
           SSL_CTX_use_PrivateKey(ssl, identity->key) == 1 &&
           X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), identity->authority) == 1;
}

int tls_context_reload(struct tls_context *context, const char *identity_path, struct error *err)
{
    auto_identity struct identity identity = { 0 };
    bool is_runner = context->role == TLS_RUNNER;
    if (identity_load(identity_path, &identity, err) < 0 ||
        (is_runner && check_runner_identity(&identity, identity_path, err) < 0))
        return -1;
    auto_revoked struct revoked revoked = { identity.authority };
    if (is_runner && revoked_load_identity(&revoked, identity_path, err) < 0)
        return -1;
    /* What has been revoked stays so for as long as the CA is the same. */
    if (context->identity.authority &&
        X509_cmp(context->identity.authority, identity.authority) == 0 &&
        revoked_add(&revoked, &context->revoked, err) < 0)
        return -1;
    SSL_CTX *ssl = SSL_CTX_new(is_runner ? TLS_server_method() : TLS_client_method());
    if (!ssl || !configure(ssl, &identity, context->role)) {
        SSL_CTX_free(ssl);
        return error_set(err, 0, "cannot set up TLS with %s: %s", identity_path, openssl_reason());
    }
    SSL_CTX_free(context->ssl); /* open connections hold references of their own */
    context->ssl = ssl;
    free(context->identity_path);
    context->identity_path = xstrdup(identity_path);
    struct identity old = context->identity;
    context->identity = identity;
    identity = old;
    revoked_clear(&context->revoked);
    context->revoked = revoked;
    revoked.list = NULL;
    return 0;
}

struct tls_context *tls_context_new(const char *identity_path, enum tls_role role,
                                    struct error *err)
{
    struct tls_context *context = xalloc(sizeof *context);
    context->role = role;
    if (tls_context_reload(context, identity_path, err) == 0 &&
        tls_refresh_revoked(context, err) == 0)
        return context;
    tls_context_free(context);
    return NULL;
}

void tls_context_free(struct tls_context *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->ssl);
    revoked_clear(&context->revoked);
    identity_clear(&context->identity);
    free(context->identity_path);
    free(context->more_revoked);
    free(context);
}

const X509 *tls_own_certificate(const struct tls_context *context)
{
    return context->identity.certificate;
}

static int explain_our_refusal(const struct tls_transport *tls, long verdict, struct error *err)
{
    const char *whose = tls->host_name ? "the runner's" : "the client's";
    switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return error_set(err, 0, "%s certificate has expired\nmake a new one with 'rrun pki issue'",
                         whose);
    case X509_V_ERR_CERT_REVOKED:
        return error_set(err, 0, "%s certificate has been revoked", whose);
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return error_set(err, 0, "%s certificate is not valid yet\ncheck both machines' clocks",
                         whose);
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return error_set(
            err, 0,
            "%s certificate is not for the name %s\nuse a name that it was issued for, "
            "or issue one with --host %s",
            whose, tls->host_name, tls->host_name);
    case X509_V_ERR_INVALID_PURPOSE:
        return error_set(err, 0, "%s certificate is not a %s's", whose,
                         tls->host_name ? "runner" : "user");
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return error_set(err, 0,
                         "%s certificate is from another CA than %s\nissue both from the same "
                         "'rrun pki init' folder",
                         whose, tls->context->identity_path);
    default:
        return error_set(err, 0, "%s certificate is refused: %s", whose,
                         X509_verify_cert_error_string(verdict));
    }
}

/* In TLS 1.3 a client's handshake ends before the server has checked its certificate, so a refusal
 * arrives with the client's first read. */
static int explain_failure(const struct tls_transport *tls, struct error *err)
{
    const char *own = tls->context->identity_path;
    long verdict = SSL_get_verify_result(tls->ssl);
    if (verdict != X509_V_OK)
        return explain_our_refusal(tls, verdict, err);
    switch (ERR_GET_REASON(ERR_peek_error())) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return error_set(err, 0, "the client has no certificate");
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return error_set(err, 0,
                         "the other side refused %s: its certificate has expired\nmake a new one "
                         "with 'rrun pki issue'",
                         own);
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
        return error_set(err, 0,
                         "the other side refused %s: its certificate has been revoked\nask the "
                         "lab's admin for a new one",
                         own);
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return error_set(err, 0,
                         "the other side refused %s: its certificate is from another CA\n"
                         "issue both from the same 'rrun pki init' folder",
                         own);
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return error_set(err, 0,
                         "the other side refused %s: its certificate is not a user's\n"
                         "a runner's identity cannot be a client; make one with 'rrun pki issue "
                         "DIR --user NAME'",
                         own);
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        return error_set(err, 0,
                         "the other side refused the certificate in %s\ncheck its names and both "
                         "machines' clocks",
                         own);
    default:
        return error_set(err, 0, "TLS failed: %s", openssl_reason());
    }
}

/* The thread's error queue must be empty before the call: any entry makes a wait look fatal. */
static ssize_t translate(struct tls_transport *tls, int result, struct error *err)
{
    if (result > 0)
        return result;
    int cause = errno, kind = SSL_get_error(tls->ssl, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        tls->base.wants_write |= kind == SSL_ERROR_WANT_WRITE;
        return TRANSPORT_AGAIN;
    }
    if (kind == SSL_ERROR_ZERO_RETURN)
        return 0;
    tls->failed = true;
    if (kind == SSL_ERROR_SYSCALL)
        error_format(err, cause ? cause : EPIPE, "the connection broke");
    else
        explain_failure(tls, err);
    ERR_clear_error();
    return TRANSPORT_FAILED;
}

static ssize_t tls_read(struct transport *transport, void *data, size_t size, struct error *err)
{
    struct tls_transport *tls = (struct tls_transport *)transport;
    /* One record at a time would leave the caller's buffer, and so its reads, small. */
    size_t total = 0;
    transport->buffers_input = true;
    do {
        ERR_clear_error();
        int got = SSL_read(tls->ssl, (char *)data + total, (int)(size - total));
        if (got <= 0 && total && SSL_get_error(tls->ssl, got) != SSL_ERROR_SSL)
            return (ssize_t)total;
        if (got <= 0)
            return translate(tls, got, err);
        total += (size_t)got;
    } while (total < size && SSL_has_pending(tls->ssl));
    transport->buffers_input = SSL_has_pending(tls->ssl);
    return (ssize_t)total;
}

/* A few records go out in one write. Their bytes count as taken only once all have left, so the
 * caller comes back with the same ones, and nothing waits here that it does not know of. */
static ssize_t tls_write(struct transport *transport, const void *data, size_t size,
                         struct error *err)
{
    struct tls_transport *tls = (struct tls_transport *)transport;
    ERR_clear_error();
    while (!tls->failed && tls->sealed_bytes < SMALLER(size, BATCH_BYTES)) {
        int part = (int)SMALLER(size - tls->sealed_bytes, RECORD_BYTES);
        ssize_t sealed =
            translate(tls, SSL_write(tls->ssl, (const char *)data + tls->sealed_bytes, part), err);
        if (sealed < 0)
            return sealed;
        tls->failed = !sealed;
        tls->sealed_bytes += (size_t)sealed;
    }
    BIO *batch = SSL_get_wbio(tls->ssl);
    if (tls->failed || BIO_flush(batch) != 1) {
        int cause = tls->failed ? EPIPE : errno;
        tls->failed = tls->failed || !BIO_should_retry(batch);
        transport->wants_write |= !tls->failed;
        return tls->failed ? error_set(err, cause, "the connection broke") : TRANSPORT_AGAIN;
    }
    size_t taken = tls->sealed_bytes;
    tls->sealed_bytes = 0;
    return (ssize_t)taken;
}

static void tls_free(struct transport *transport)
{
    struct tls_transport *tls = (struct tls_transport *)transport;
    if (!tls->failed && SSL_is_init_finished(tls->ssl))
        SSL_shutdown(tls->ssl);
    ERR_clear_error();
    SSL_free(tls->ssl);
    fd_close(&transport->read_fd);
    free(tls->host_name);
    free(tls);
}

static struct tls_transport *tls_new(struct tls_context *context, int socket_fd)
{
    (void)setsockopt(socket_fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    /* What waits in the kernel's send queue would hold up signals and pings. */
    (void)setsockopt(socket_fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){ UNSENT_MAX_BYTES },
                     sizeof(int));
    struct tls_transport *tls = xalloc(sizeof *tls);
    tls->base = (struct transport){ .read_fd = socket_fd,
                                    .write_fd = socket_fd,
                                    .buffers_input = true,
                                    .read = tls_read,
                                    .write = tls_write,
                                    .free = tls_free };
    tls->context = context;
    tls->ssl = SSL_new(context->ssl);
    BIO *socket = BIO_new_socket(socket_fd, BIO_NOCLOSE), *batch = BIO_new(BIO_f_buffer());
    if (!tls->ssl || !socket || !batch || BIO_up_ref(socket) != 1 ||
        BIO_set_write_buffer_size(batch, SEALED_BATCH_BYTES) != 1 ||
        SSL_set_app_data(tls->ssl, tls) != 1)
        abort(); /* out of memory */
    SSL_set_bio(tls->ssl, socket, BIO_push(batch, socket));
    return tls;
}

struct transport *tls_connect(struct tls_context *context, int socket_fd, const char *host_name)
{
    struct tls_transport *tls = tls_new(context, socket_fd);
    tls->host_name = xstrndup(host_name, strcspn(host_name, "%")); /* less an IPv6 zone */
    X509_VERIFY_PARAM *checks = SSL_get0_param(tls->ssl);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (X509_VERIFY_PARAM_set1_ip_asc(checks, tls->host_name) != 1 &&
        X509_VERIFY_PARAM_set1_host(checks, tls->host_name, 0) != 1)
        abort(); /* out of memory; going on would check no name */
    ERR_clear_error();
    SSL_set_connect_state(tls->ssl);
    return &tls->base;
}

struct transport *tls_accept(struct tls_context *context, int socket_fd)
{
    struct tls_transport *tls = tls_new(context, socket_fd);
    SSL_set_accept_state(tls->ssl);
    return &tls->base;
}

int tls_handshake(struct transport *transport, struct error *err)
{
    struct tls_transport *tls = (struct tls_transport *)transport;
    transport->wants_write = false;
    ERR_clear_error();
    ssize_t result = translate(tls, SSL_do_handshake(tls->ssl), err);
    if (result == 0)
        return error_set(err, 0, "it hung up during the handshake");
    return result > 0 ? 0 : (int)result;
}

X509 *tls_peer_certificate(const struct transport *transport)
{
    return SSL_get0_peer_certificate(((const struct tls_transport *)transport)->ssl);
}
