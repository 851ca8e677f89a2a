"""A row about tests that tracing would slow down most."""
from harness.build import compile_c

from .table import beside, take_turns, timed

TIMER = """
    static void on_tick(int number) {}
    static void work(long count)
    {
        sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 30 }, { 0, 30 } }, NULL);
        for (volatile long i = 0; i < count; i++)
            continue;
    }"""
THREADS = """
    static void *nothing(void *unused) { return unused; }
    static void work(long count)
    {
        for (pthread_t thread; count--; pthread_join(thread, NULL))
            if (pthread_create(&thread, NULL, nothing, NULL))
                exit(1);
    }"""
SIGACTION = """
    static void on_fault(int number) {}
    static void work(long count)
    {
        for (struct sigaction old; count--;)
            sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = on_fault }, &old);
    }"""
HEADERS = "".join(f"#include <{name}.h>\n" for name in ["pthread", "signal", "stdlib", "sys/time"])
MAIN = "\nint main(int argc, char **argv) { work(atol(argv[1])); }"


def storms(bed):
    """a fast timer, short threads and sigaction in a loop, beside a bare run"""
    options = bed.tls(bed.agent().port)
    for work, source, full_count in (("{:,} loop turns under a 30 µs timer", TIMER, 300_000_000),
                                     ("{:,} short threads", THREADS, 30_000),
                                     ("{:,} calls of sigaction(SIGSEGV)", SIGACTION, 3_000_000)):
        count = bed.scaled(full_count)
        test = compile_c(HEADERS + source + MAIN, bed.folder / f"storm{full_count}", ["-pthread"])
        ours, bare = take_turns(bed.rounds(7), timed(bed.run, "rrun", *options, test, count),
                                timed(bed.run, test, count))
        yield beside(work.format(count), ours, "bare", bare, 1.25)


ROWS = [storms]
