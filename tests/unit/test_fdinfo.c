#include "agent/devices/fdinfo.h"

#include <setjmp.h>

#include <cmocka.h>

#define PCI "0000:03:00.0"
#define CLIENT "pos:\t0\ndrm-client-id:\t3\ndrm-pdev:\t" PCI "\n"

static void each_drivers_fdinfo_gives_what_is_on_the_device(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } samples[] = {
        { CLIENT "drm-total-gtt:\t192 KiB\ndrm-total-vram0:\t3 KiB\ndrm-shared-vram0:\t16 MiB\n"
                 "drm-total-vram1:\t1 MiB\ndrm-resident-vram0:\t1 KiB\ndrm-total-cycles-rcs:\t76\n",
          (3 << 10) + (1 << 20) },
        { CLIENT "drm-total-system0:\t4 MiB\ndrm-total-local0:\t12\ndrm-total-stolen-local0:\t9\n",
          12 },
        { CLIENT "drm-memory-vram:\t2068 KiB\ndrm-memory-gtt: \t8192 KiB\n", 2068 << 10 },
        { CLIENT "drm-total-system:\t1 MiB\ndrm-total-gtt:\t2 MiB\ndrm-total-cycles-rcs:\t76\n",
          3 << 20 },
        { CLIENT "pasid:\t32770\ndrm-total-memory:\t5 MiB\n", 5 << 20 },
        { "pdev:\t" PCI "\npasid:\t3\nvram mem:\t2068 kB\ngtt mem:\t8192 kB\n", 2068 << 10 },
        { CLIENT "drm-engine-render:\t9288864723 ns\n", 0 },
    };
    struct drm_client client;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        assert_true(fdinfo_parse(samples[i].text, PCI, &client));
        assert_int_equal(client.id, 3);
        assert_int_equal(client.bytes, samples[i].bytes);
        assert_int_equal(client.has_sizes, samples[i].bytes != 0);
        assert_false(fdinfo_parse(samples[i].text, "0000:04:00.0", &client));
    }
    assert_false(fdinfo_parse("pos:\t0\nflags:\t02\n", PCI, &client));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_drivers_fdinfo_gives_what_is_on_the_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
