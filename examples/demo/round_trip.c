/* Sends a text to the device and reads it back, but without its final NUL. That goes unnoticed
 * wherever new memory happens to hold zeros. It builds no kernel, so many reruns are quick. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    static const char text[] = "there and back";
    /* So large that it comes fresh from the system, and holds nothing of a library's start. */
    char *back = malloc(1 << 20);

    device_open();
    device_download(device_upload(text, strlen(text)), back, strlen(text));
    int differs = strcmp(back, text) != 0;
    free(back);
    if (differs)
        fprintf(stderr, "another text came back\n");
    return differs;
}
