/* A test that prints, without flushing, around a call into the runner's driver. */
#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
    void *driver = dlopen("libstandin_driver.so", RTLD_NOW);
    int (*submit)(void) = driver ? (int (*)(void))dlsym(driver, "driver_submit") : NULL;
    if (!submit) {
        fprintf(stderr, "%s\n", dlerror());
        return 2;
    }
    printf("copying 4096 bytes\n");
    int result = submit();
    printf("done\n");
    return result;
}
