#include "controller/pki/certificate.h"

#include "base/digest.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/x509v3.h>

enum {
    AUTHORITY_DAYS = 20 * 365,
    CLOCK_SKEW_S = 3600,
    DAY_S = 86400,
    SERIAL_BITS = 127,
    COMMON_NAME_MAX = 64,
    HOST_NAME_MAX_BYTES = 253
};

static bool is_made_of(const char *name, const char *punctuation, size_t most)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && (!strchr(punctuation, *at) || *name == '-'))
            return false;
    return *name && strlen(name) <= most;
}

static bool is_address(const char *name)
{
    struct in6_addr address;
    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1;
}

static int list_host_names(const struct strings *hosts, struct buffer *out, struct error *err)
{
    array_each(host, hosts) {
        const char *domain = string_after(*host, "*.");
        if (!is_address(*host) && !is_made_of(domain ? domain : *host, ".-_", HOST_NAME_MAX_BYTES))
            return error_set(err, 0,
                             "'%s' is neither a host name nor an address\n"
                             "give it with no tls:// and no port, and repeat --host for several",
                             *host);
        if (domain && (!strchr(domain, '.') || strchr(domain, '_')))
            return error_set(
                err, 0,
                "OpenSSL would match no name to '%s'\n"
                "a * needs two or more labels after it, with no _; or repeat --host for each name",
                *host);
        buffer_format(out, "%s%s:%s", out->size ? "," : "", is_address(*host) ? "IP" : "DNS",
                      *host);
    }
    return 0;
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1) == 1;
    X509_EXTENSION_free(extension);
    return added;
}

static bool add_name(X509 *certificate, int nid, const char *text)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_UTF8,
                                      (const unsigned char *)text,
                                      (int)strnlen(text, COMMON_NAME_MAX), -1, 0) == 1;
}

/* A new key, and a certificate that still lacks its issuer, its uses and its signature. */
static bool draft(struct identity *identity, const char *name, uint64_t valid_s)
{
    X509 *certificate = identity->certificate = X509_new();
    identity->key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    BIGNUM *serial = BN_new();
    bool made = certificate && identity->key && serial &&
                BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
                X509_set_version(certificate, X509_VERSION_3) == 1 &&
                X509_set_pubkey(certificate, identity->key) == 1 &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), -CLOCK_SKEW_S) &&
                X509_time_adj_ex(X509_getm_notAfter(certificate), (int)(valid_s / DAY_S),
                                 (long)(valid_s % DAY_S), NULL) &&
                add_name(certificate, NID_commonName, name);
    BN_free(serial);
    return made;
}

static bool sign(struct identity *identity, const struct identity *authority)
{
    X509 *certificate = identity->certificate, *issuer = authority->certificate;
    identity->authority = X509_up_ref(issuer) == 1 ? issuer : NULL;
    return identity->authority &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) == 1 &&
           add_extension(certificate, issuer, NID_subject_key_identifier, "hash") &&
           add_extension(certificate, issuer, NID_authority_key_identifier, "keyid") &&
           X509_sign(certificate, authority->key, EVP_sha256()) > 0;
}

static int fail_to_make(struct identity *identity, struct error *err)
{
    identity_clear(identity);
    return error_set(err, 0, "cannot make a certificate: %s", openssl_reason());
}

int certificate_make_authority(struct identity *ret, struct error *err)
{
    *ret = (struct identity){ 0 };
    /* With a name of its own, another lab's CA is refused as unknown and not as a forgery. */
    auto_free char *name = xformat("rrun lab %s", random_hex(12).text);
    bool made =
        draft(ret, name, (uint64_t)AUTHORITY_DAYS * DAY_S) &&
        add_extension(ret->certificate, NULL, NID_basic_constraints,
                      "critical,CA:TRUE,pathlen:0") &&
        add_extension(ret->certificate, NULL, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        sign(ret, ret);
    return made ? 0 : fail_to_make(ret, err);
}

int certificate_make(const struct identity *authority, const struct certificate_order *order,
                     struct identity *ret, struct error *err)
{
    *ret = (struct identity){ 0 };
    auto_buffer struct buffer names = { 0 };
    if (order->user && !is_made_of(order->user, "._-@+", COMMON_NAME_MAX))
        return error_set(err, 0,
                         "'%s' cannot be a user's name\nuse up to %d letters, digits and . _ - @ +",
                         order->user, COMMON_NAME_MAX);
    if (!order->user && list_host_names(order->hosts, &names, err) < 0)
        return -1;
    if (order->valid_ms / 1000 > (uint64_t)AUTHORITY_DAYS * DAY_S)
        return error_set(err, 0, "a certificate can be valid for at most %d days", AUTHORITY_DAYS);
    bool made =
        draft(ret, order->user ? order->user : order->hosts->items[0], order->valid_ms / 1000) &&
        (!order->admin ||
         add_name(ret->certificate, NID_organizationalUnitName, IDENTITY_ADMIN_UNIT)) &&
        add_extension(ret->certificate, NULL, NID_basic_constraints, "critical,CA:FALSE") &&
        add_extension(ret->certificate, NULL, NID_key_usage, "critical,digitalSignature") &&
        add_extension(ret->certificate, NULL, NID_ext_key_usage,
                      order->user ? "clientAuth" : "serverAuth") &&
        (order->user || add_extension(ret->certificate, NULL, NID_subject_alt_name, names.data)) &&
        sign(ret, authority);
    return made ? 0 : fail_to_make(ret, err);
}

bool certificate_is_for(X509 *certificate, const char *name)
{
    unsigned flags = X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_WILDCARDS;
    /* OpenSSL takes a name that starts with a dot for a whole domain. */
    return string_is(certificate_name(certificate).text, name) ||
           (*name != '.' && X509_check_host(certificate, name, 0, flags, NULL) == 1) ||
           X509_check_ip_asc(certificate, name, 0) == 1;
}

void certificate_list_hosts(const X509 *certificate, struct strings *hosts)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        int type;
        const ASN1_STRING *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &type);
        if (type != GEN_DNS && type != GEN_IPADD)
            continue;
        const unsigned char *bytes = ASN1_STRING_get0_data(value);
        int size = ASN1_STRING_length(value);
        char address[INET6_ADDRSTRLEN];
        if (type == GEN_DNS)
            strings_format(hosts, "%.*s", size, bytes);
        else if (size == sizeof(struct in_addr) || size == sizeof(struct in6_addr))
            strings_add(hosts, inet_ntop(size == sizeof(struct in_addr) ? AF_INET : AF_INET6, bytes,
                                         address, sizeof address));
    }
    GENERAL_NAMES_free(names);
}

char *certificate_serial(const X509 *certificate)
{
    const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
    auto_buffer struct buffer text = { 0 };
    for (int i = 0; i < ASN1_STRING_length(serial); i++)
        buffer_format(&text, "%02x", ASN1_STRING_get0_data(serial)[i]);
    return xstrdup(buffer_text(&text));
}

int certificate_revoke(X509 *certificate, X509_CRL *list, struct error *err)
{
    X509_REVOKED *entry;
    if (X509_CRL_get0_by_serial(list, &entry, X509_get_serialNumber(certificate)))
        return 0;
    entry = X509_REVOKED_new();
    ASN1_TIME *now = X509_gmtime_adj(NULL, 0);
    bool added = entry && now && X509_REVOKED_set_revocationDate(entry, now) == 1 &&
                 X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(certificate)) == 1 &&
                 X509_CRL_add0_revoked(list, entry) == 1;
    ASN1_TIME_free(now);
    if (added)
        return 0;
    X509_REVOKED_free(entry);
    return error_set(err, 0, "cannot add to the revocation list: %s", openssl_reason());
}

int certificate_sign_list(const struct identity *authority, X509_CRL *list, struct error *err)
{
    ASN1_TIME *now = X509_gmtime_adj(NULL, 0);
    bool made =
        now && X509_CRL_set_version(list, X509_CRL_VERSION_2) == 1 &&
        X509_CRL_set_issuer_name(list, X509_get_subject_name(authority->certificate)) == 1 &&
        X509_CRL_set1_lastUpdate(list, now) == 1 &&
        X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(authority->certificate)) == 1 &&
        X509_CRL_sort(list) == 1 && X509_CRL_sign(list, authority->key, EVP_sha256()) > 0;
    ASN1_TIME_free(now);
    return made ? 0 : error_set(err, 0, "cannot sign the revocation list: %s", openssl_reason());
}
