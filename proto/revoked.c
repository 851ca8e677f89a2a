#include "proto/revoked.h"

#include "base/files.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#define LIST_BEGINS "-----BEGIN " PEM_STRING_X509_CRL

static int run_out_of_memory(struct error *err)
{
    return error_set(err, ENOMEM, "cannot add to the revocation list");
}

int revoked_add(struct revoked *revoked, const struct revoked *more, struct error *err)
{
    X509_CRL *to = revoked->list;
    if (!more->list)
        return 0;
    if (!to)
        return (revoked->list = X509_CRL_dup(more->list)) ? 1 : run_out_of_memory(err);
    STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(more->list);
    int result = 0;
    for (int i = 0; i < sk_X509_REVOKED_num(entries); i++) {
        X509_REVOKED *entry = sk_X509_REVOKED_value(entries, i), *known;
        if (X509_CRL_get0_by_serial(to, &known, X509_REVOKED_get0_serialNumber(entry)))
            continue;
        if (!(entry = X509_REVOKED_dup(entry)) || X509_CRL_add0_revoked(to, entry) != 1) {
            X509_REVOKED_free(entry);
            return run_out_of_memory(err);
        }
        result = 1;
    }
    return result;
}

int revoked_take(struct revoked *revoked, const char *pem, struct error *err)
{
    BIO *source = BIO_new_mem_buf(pem, -1);
    X509_CRL *list = source ? PEM_read_bio_X509_CRL(source, NULL, NULL, (void *)"") : NULL;
    BIO_free(source);
    int result;
    if (!list) {
        result =
            error_set(err, 0, "it is damaged, or not a revocation list from 'rrun pki revoke'");
    } else if (X509_CRL_verify(list, X509_get0_pubkey(revoked->authority)) == 1) {
        result = revoked_add(revoked, &(struct revoked){ .list = list }, err);
    } else if (X509_NAME_cmp(X509_CRL_get_issuer(list),
                             X509_get_subject_name(revoked->authority))) {
        result = error_set(err, 0, "the revocation list is from another CA");
        err->code = EKEYREJECTED;
    } else {
        result = error_set(err, 0, "the revocation list is damaged: its signature does not fit");
    }
    X509_CRL_free(list);
    ERR_clear_error();
    return result;
}

static int take_all(struct revoked *revoked, const char *pem, struct error *err)
{
    int has_grown = 0;
    const char *list = strstr(pem, LIST_BEGINS);
    do {
        int result = revoked_take(revoked, list ? list : "", err);
        if (result < 0)
            return -1;
        has_grown |= result;
    } while (list && (list = strstr(list + 1, LIST_BEGINS)));
    return has_grown;
}

int revoked_load(struct revoked *revoked, const char *path, struct buffer *pem, struct error *err)
{
    if (file_load(path, REVOKED_MAX_BYTES, pem, err) < 0)
        return err->code == ENOENT ? 0 : -1;
    int result = take_all(revoked, buffer_text(pem), err);
    if (result >= 0)
        return result;
    error_prepend(err, "%s", path);
    return error_hint(err, "replace it with a good copy, from the CA's folder or from a runner");
}

int revoked_load_identity(struct revoked *revoked, const char *path, struct error *err)
{
    auto_buffer struct buffer pem = { 0 };
    if (file_load(path, REVOKED_MAX_BYTES, &pem, err) < 0)
        return -1;
    int result = strstr(buffer_text(&pem), LIST_BEGINS) ? revoked_take(revoked, pem.data, err) : 0;
    OPENSSL_cleanse(pem.data, pem.size);
    return result < 0 ? error_context(err, "%s", path) : result;
}

bool revoked_format(const struct revoked *revoked, struct buffer *pem)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *data = NULL;
    long size =
        text && PEM_write_bio_X509_CRL(text, revoked->list) ? BIO_get_mem_data(text, &data) : 0;
    buffer_add(pem, data, (size_t)size);
    BIO_free(text);
    return size > 0;
}

bool revoked_has(const struct revoked *revoked, const X509 *certificate)
{
    X509_REVOKED *entry;
    return revoked->list &&
           X509_CRL_get0_by_serial(revoked->list, &entry, X509_get0_serialNumber(certificate)) == 1;
}

void revoked_clear(struct revoked *revoked)
{
    X509_CRL_free(revoked->list);
    revoked->list = NULL;
}
