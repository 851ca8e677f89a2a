#include "controller/pki/authority.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/pki/certificate.h"
#include "proto/revoked.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define AUTHORITY_FILE "ca.pem"

static void bio_free(BIO **bio)
{
    BIO_free(*bio);
}
#define auto_bio __attribute__((cleanup(bio_free)))

/* `is_whole` says whether OpenSSL wrote all of the text. */
static int save(BIO *text, bool is_whole, const char *path, mode_t mode, struct error *err)
{
    if (!is_whole)
        return error_set(err, 0, "cannot write %s: %s", path, openssl_reason());
    char *data;
    long size = BIO_get_mem_data(text, &data);
    return file_replace_durably(path, data, (size_t)size, mode) < 0
               ? error_set(err, errno, "cannot write %s", path)
               : 0;
}

static int save_identity(const struct identity *identity, const char *revoked, const char *path,
                         struct error *err)
{
    auto_bio BIO *text = BIO_new(BIO_s_secmem());
    bool is_whole = text && BIO_printf(text, IDENTITY_FORMAT_LINE "%d\n", IDENTITY_FORMAT) > 0 &&
                    PEM_write_bio_PrivateKey(text, identity->key, NULL, NULL, 0, NULL, NULL) &&
                    PEM_write_bio_X509(text, identity->certificate) &&
                    (identity->authority == identity->certificate ||
                     PEM_write_bio_X509(text, identity->authority)) &&
                    (!*revoked || BIO_puts(text, revoked) > 0);
    return save(text, is_whole, path, 0600, err);
}

/* Gives a descriptor that keeps other rrun processes out of the folder. */
static int lock_folder(const char *folder, struct error *err)
{
    auto_close int fd = folder_open(AT_FDCWD, folder);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return error_set(err, errno, "cannot use %s", folder);
    return fd_take(&fd);
}

int authority_init(const char *folder, struct error *err)
{
    if (folder_make_durably(folder, 0700) < 0)
        return error_set(err, errno, "cannot make %s", folder);
    auto_close int lock_fd = lock_folder(folder, err);
    if (lock_fd < 0)
        return -1;
    auto_free char *path = path_join(folder, AUTHORITY_FILE);
    if (access(path, F_OK) == 0)
        return error_set(err, 0,
                         "%s holds a CA already\nissue identities from it, or name another folder",
                         folder);
    auto_identity struct identity authority = { 0 };
    return certificate_make_authority(&authority, err) < 0
               ? -1
               : save_identity(&authority, "", path, err);
}

static int load_authority(const char *folder, struct identity *ret, struct error *err)
{
    auto_free char *path = path_join(folder, AUTHORITY_FILE);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return error_set(err, 0, "%s holds no CA\nmake one with 'rrun pki init %s'", folder,
                         folder);
    if (identity_load(path, ret, err) < 0)
        return -1;
    return ret->certificate == ret->authority ? 0 : error_set(err, 0, "%s is not a CA's", path);
}

int authority_read_revoked(const char *folder, struct buffer *list, struct error *err)
{
    auto_identity struct identity authority = { 0 };
    if (load_authority(folder, &authority, err) < 0)
        return -1;
    auto_revoked struct revoked revoked = { authority.certificate };
    auto_free char *path = path_join(folder, REVOKED_FILE);
    return revoked_load(&revoked, path, list, err) < 0 ? -1 : 0;
}

static int record_issued(const char *folder, X509 *certificate, struct error *err)
{
    auto_free char *issued = path_join(folder, "issued"), *serial = certificate_serial(certificate),
                   *path = xformat("%s/%s.pem", issued, serial);
    if (folder_make_durably(issued, 0700) < 0)
        return error_set(err, errno, "cannot make %s", issued);
    auto_bio BIO *text = BIO_new(BIO_s_mem());
    return save(text, text && PEM_write_bio_X509(text, certificate), path, 0644, err);
}

/* An identity may be renewed in place, but nothing else is written over. */
static int check_replaceable(const char *path, struct error *err)
{
    struct stat info;
    if (lstat(path, &info) < 0 || (S_ISREG(info.st_mode) && !info.st_size))
        return 0;
    auto_identity struct identity old = { 0 };
    if (S_ISREG(info.st_mode) && identity_load(path, &old, err) == 0 &&
        old.certificate != old.authority)
        return 0;
    return error_set(
        err, 0, "%s exists, and is not a user's or a runner's identity\nname another file", path);
}

int authority_issue(const char *folder, const struct certificate_order *order, const char *path,
                    struct error *err)
{
    auto_identity struct identity authority = { 0 }, issued = { 0 };
    auto_buffer struct buffer revoked = { 0 };
    if (!order->user && authority_read_revoked(folder, &revoked, err) < 0)
        return -1;
    /* The record comes first, so that no certificate exists which cannot be revoked. */
    if (load_authority(folder, &authority, err) < 0 || check_replaceable(path, err) < 0 ||
        certificate_make(&authority, order, &issued, err) < 0 ||
        record_issued(folder, issued.certificate, err) < 0)
        return -1;
    return save_identity(&issued, buffer_text(&revoked), path, err);
}

struct certificates {
    ARRAY(X509 *) list;
};

static void certificates_clear(struct certificates *certificates)
{
    array_each(certificate, &certificates->list)
        X509_free(*certificate);
    free(certificates->list.items);
}
#define auto_certificates __attribute__((cleanup(certificates_clear)))

static int load_issued(const char *folder, struct certificates *ret, struct error *err)
{
    auto_free char *issued = path_join(folder, "issued");
    auto_strings struct strings files = { 0 };
    if (folder_list(AT_FDCWD, issued, &files) < 0 && errno != ENOENT)
        return error_set(err, errno, "cannot read %s", issued);
    array_each(file, &files) {
        if (!string_ends_with(*file, ".pem"))
            continue;
        auto_free char *path = path_join(issued, *file);
        auto_bio BIO *text = BIO_new_file(path, "re");
        X509 *certificate = text ? PEM_read_bio_X509(text, NULL, NULL, NULL) : NULL;
        if (!certificate)
            return error_set(err, 0, "cannot read %s: %s", path, openssl_reason());
        array_push(&ret->list, certificate);
    }
    return 0;
}

static int compare_issued(const void *a, const void *b)
{
    const X509 *first = *(X509 *const *)a, *second = *(X509 *const *)b;
    int order = strcmp(certificate_name(first).text, certificate_name(second).text);
    return order ? order : ASN1_TIME_compare(X509_get0_notAfter(first), X509_get0_notAfter(second));
}

int authority_list(const char *folder, issued_visitor *visit, void *context, struct error *err)
{
    auto_identity struct identity authority = { 0 };
    auto_certificates struct certificates issued = { 0 };
    if (load_authority(folder, &authority, err) < 0 || load_issued(folder, &issued, err) < 0)
        return -1;
    auto_free char *path = path_join(folder, REVOKED_FILE);
    auto_revoked struct revoked revoked = { authority.certificate };
    auto_buffer struct buffer text = { 0 };
    if (revoked_load(&revoked, path, &text, err) < 0)
        return -1;
    if (issued.list.count)
        qsort(issued.list.items, issued.list.count, sizeof(X509 *), compare_issued);
    array_each(certificate, &issued.list) {
        auto_strings struct strings hosts = { 0 };
        certificate_list_hosts(*certificate, &hosts);
        auto_free char *serial = certificate_serial(*certificate);
        visit(context, &(struct issued){ certificate_name(*certificate).text, serial, &hosts,
                                         certificate_expiry(*certificate),
                                         certificate_is_admin(*certificate),
                                         revoked_has(&revoked, *certificate) });
    }
    return 0;
}

static int revoke_by_name(const char *folder, const char *name, X509_CRL *list, struct error *err)
{
    auto_certificates struct certificates issued = { 0 };
    if (load_issued(folder, &issued, err) < 0)
        return -1;
    int count = 0;
    array_each(certificate, &issued.list) {
        bool matches = certificate_is_for(*certificate, name);
        if (matches && certificate_revoke(*certificate, list, err) < 0)
            return -1;
        count += matches;
    }
    return count ? count : error_set(err, 0, "%s has issued nothing to '%s'", folder, name);
}

int authority_revoke(const char *folder, const char *name, struct buffer *list, struct error *err)
{
    auto_identity struct identity authority = { 0 };
    if (load_authority(folder, &authority, err) < 0)
        return -1;
    auto_close int lock_fd = lock_folder(folder, err);
    auto_free char *path = path_join(folder, REVOKED_FILE);
    auto_revoked struct revoked revoked = { authority.certificate };
    auto_buffer struct buffer old = { 0 };
    if (lock_fd < 0 || revoked_load(&revoked, path, &old, err) < 0)
        return -1;
    if (!revoked.list && !(revoked.list = X509_CRL_new()))
        return error_set(err, ENOMEM, "cannot make a revocation list");
    int count = revoke_by_name(folder, name, revoked.list, err);
    if (count < 0 || certificate_sign_list(&authority, revoked.list, err) < 0)
        return -1;
    if (!revoked_format(&revoked, list))
        return error_set(err, 0, "cannot write %s: %s", path, openssl_reason());
    if (file_replace_durably(path, list->data, list->size, 0644) < 0)
        return error_set(err, errno, "cannot write %s", path);
    return count;
}
