#include "proto/identity.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/units.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>

enum {
    IDENTITY_MAX_BYTES = 1024 * 1024,
    EXPIRY_WARNING_S = 30 * 24 * 3600
};

const char *openssl_reason(void)
{
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "OpenSSL gave no reason";
}

struct common_name certificate_name(const X509 *certificate)
{
    struct common_name name = { "" };
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name.text,
                              sizeof name.text);
    return name;
}

bool certificate_is_admin(const X509 *certificate)
{
    char unit[sizeof IDENTITY_ADMIN_UNIT + 1] = "";
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_organizationalUnitName, unit,
                              sizeof unit);
    return string_is(unit, IDENTITY_ADMIN_UNIT);
}

int64_t certificate_expiry(const X509 *certificate)
{
    struct tm time;
    return ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &time) == 1 ? timegm(&time) : 0;
}

void certificate_warn_of_expiry(const X509 *certificate, const char *whose,
                                struct strings *warnings)
{
    int64_t expiry = certificate_expiry(certificate),
            left = expiry - (int64_t)(clock_wall_ms() / 1000);
    if (left < EXPIRY_WARNING_S)
        strings_format(warnings, "%s certificate %s on %s\nmake a new one with 'rrun pki issue'",
                       whose, left > 0 ? "expires" : "expired",
                       units_show_date((uint64_t)expiry * 1000).text);
}

static void parse(const struct buffer *pem, struct identity *identity)
{
    BIO *source = BIO_new_mem_buf(pem->data, (int)pem->size);
    if (!source)
        return;
    identity->key = PEM_read_bio_PrivateKey(source, NULL, NULL, (void *)"");
    (void)BIO_reset(source);
    identity->certificate = PEM_read_bio_X509(source, NULL, NULL, NULL);
    identity->authority = PEM_read_bio_X509(source, NULL, NULL, NULL);
    if (!identity->authority && identity->certificate &&
        X509_self_signed(identity->certificate, 0) == 1) {
        X509_up_ref(identity->certificate);
        identity->authority = identity->certificate;
    }
    BIO_free(source);
}

int identity_load(const char *path, struct identity *ret, struct error *err)
{
    *ret = (struct identity){ 0 };
    /* An identity names its own CA, so nothing in the system's OpenSSL config applies. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    auto_buffer struct buffer pem = { 0 };
    if (file_read(AT_FDCWD, path, IDENTITY_MAX_BYTES, &pem) < 0)
        return errno == EFBIG ? error_set(err, 0, "%s is not an identity: it is larger than %s",
                                          path, units_show_size(IDENTITY_MAX_BYTES).text)
                              : error_set(err, errno, "cannot read the identity %s", path);
    const char *format = string_after(pem.data, IDENTITY_FORMAT_LINE);
    if (format && strtol(format, NULL, 10) > IDENTITY_FORMAT)
        return error_set(err, 0, "the identity %s is of a newer format\nupgrade rrun", path);

    parse(&pem, ret);
    OPENSSL_cleanse(pem.data, pem.size);
    const char *fault = !ret->key           ? "it holds no private key"
                        : !ret->certificate ? "it holds no certificate"
                        : !ret->authority   ? "it lacks the CA's certificate"
                        : X509_check_private_key(ret->certificate, ret->key) != 1
                            ? "its key does not belong to its certificate"
                            : NULL;
    ERR_clear_error();
    if (!fault)
        return 0;
    identity_clear(ret);
    return error_set(err, 0, "%s is not an identity: %s\nmake one with 'rrun pki issue'", path,
                     fault);
}

void identity_clear(struct identity *identity)
{
    EVP_PKEY_free(identity->key);
    X509_free(identity->certificate);
    X509_free(identity->authority);
    *identity = (struct identity){ 0 };
}
