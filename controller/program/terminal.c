#include "controller/program/terminal.h"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* A process has one terminal. */
static struct termios saved_settings;
static bool is_raw;

Rrun__Resize terminal_size(void)
{
    Rrun__Resize size = RRUN__RESIZE__INIT;
    struct winsize window = { 0 };
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && !window.ws_row; fd++)
        (void)ioctl(fd, TIOCGWINSZ, &window);
    size.rows = window.ws_row ? window.ws_row : 24;
    size.columns = window.ws_col ? window.ws_col : 80;
    return size;
}

void terminal_make_raw(void)
{
    if (is_raw || tcgetattr(STDIN_FILENO, &saved_settings) < 0)
        return;
    struct termios raw = saved_settings;
    cfmakeraw(&raw);
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void terminal_restore(void)
{
    if (is_raw)
        (void)tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_settings);
    is_raw = false;
}
