/* A real controller, and an agent that says anything. */
#include "../fuzz.h"

#include "base/files.h"
#include "controller/cli/call.h"
#include "controller/debug/diff/compare.h"
#include "controller/model/site.h"
#include "controller/results/evidence/render.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

extern const struct command command_run;

static void add_frame(struct buffer *stream, uint32_t type, uint32_t id, const struct buffer *body)
{
    uint32_t header[3] = { htonl(type << 24 | (uint32_t)body->size), 0, htonl(id) };
    buffer_add(stream, header, sizeof header);
    buffer_add(stream, body->data, body->size);
}

static void add_message(struct buffer *stream, uint32_t id, ProtobufCMessage *message)
{
    auto_buffer struct buffer packed = { 0 };
    message_pack(message, &packed);
    add_frame(stream, message_frame_type(message), id, &packed);
}

static void save_hello(void)
{
    Rrun__Hello hello = RRUN__HELLO__INIT;
    hello.protocol = hello.oldest_protocol = hello.slots = 1;
    hello.n_abilities = 1;
    hello.abilities = (ProtobufCBinaryData[]){ bytes_of("run") };
    hello.files = &(Rrun__FileService)RRUN__FILE_SERVICE__INIT;
    auto_buffer struct buffer stream = { 0 };
    buffer_add_text(&stream, LINK_BANNER);
    add_message(&stream, 0, &hello.base);
    input_save((struct input){ stream.data, stream.size }, "hello");
}

/* Once output has moved, rrun does not wait to dial again, which would take most of the time. */
static void save_frames(struct input input)
{
    Rrun__Progress progress = RRUN__PROGRESS__INIT;
    progress.state = RRUN__PROGRESS__STATE__RUNNING;
    progress.job = bytes_of("0123456789ab");
    auto_buffer struct buffer stream = { 0 }, output = { 0 };
    add_message(&stream, 1, &progress.base);
    buffer_add_text(&output, "\n");
    add_frame(&stream, RRUN__FRAME__STDOUT, 1, &output);
    buffer_add(&stream, input.text, input.size);
    input_save((struct input){ stream.data, stream.size }, "frames");
}

/* The input is what the agent sends once the job runs. Only `work` is open to it. */
FUZZ_TARGET(controller)
{
    static const char script[] = "#!/bin/sh\n";
    static const char agent[] = "/bin/cat ../hello; /bin/dd bs=1 count=64 of=/dev/null status=none;"
                                "exec /bin/cat ../frames";
    save_hello();
    save_frames(input);
    require(mkdir("work", 0700) == 0 && chdir("work") == 0);
    input_save((struct input){ script, strlen(script) }, "test");
    auto_strings struct strings words = { 0 };
    strings_format(&words, "-Hexec:%s", agent);
    strings_split(&words, "-n --keep=0 --link-timeout=5 ./test", " ");

    struct call call = { .argv = words.items };
    struct error err;
    bool wants_help;
    require(call_open(&call, &command_run, words.items, &wants_help, &err) == 0);
    /* rrun would pass the signal of libFuzzer's timer on to the test. */
    struct sigaction timer;
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = SIG_IGN }, &timer);
    (void)command_run.run(&call, &err);
    sigaction(SIGALRM, &timer, NULL);
    call_close(&call);

    auto_strings struct strings names = { 0 };
    require(chdir(scratch) == 0 && folder_remove(AT_FDCWD, "work") == 0);
    require(folder_list(AT_FDCWD, ".", &names) == 0);
    array_each(name, &names)
        require(
            string_among(*name, (const char *[]){ "hello", "frames", ".cache", ".local", NULL }));
}

static void use_hello(const Rrun__Hello *hello, struct arena *arena)
{
    auto_buffer struct buffer text = { 0 };
    (void)sites_from_hello("runner", "runner", hello, arena);
    evidence_render_fingerprint(hello->fingerprint, NULL, "gpu0", &text);
}

static void use_exit(const Rrun__Exit *exit)
{
    auto_buffer struct buffer text = { 0 };
    evidence_render(exit, "gpu0", RECOVERED_SHOW, &text);
    evidence_render_fingerprint(NULL, exit, "gpu0", &text);
    require(!strchr(buffer_text(&text), '\033'));
    free(evidence_signature(exit));
    free(exit_summary(exit));
}

static void use_record(const Rrun__RecordReply *reply)
{
    const Rrun__Record *record = reply->record;
    if (!reply->fingerprint || !record || !record->start || !record->start->n_arguments ||
        !record->exit || !record->exit->evidence || !record->fingerprint)
        return; /* as recorded_ask() refuses it */
    struct recorded runner = { .address = "runner", .host = "runner", .now = reply }, job = runner;
    job.job = "job";
    job.record = record;
    job.devices = "gpu0";
    auto_differences struct differences differences = { 0 };
    differences_of_jobs(&differences, (struct recorded[]){ job, job });
    differences_from(&differences, &job, &runner);
    free(recorded_command(record));
    use_exit(record->exit);
}

/* A frame's type, and then its message. */
FUZZ_TARGET(message)
{
    const ProtobufCMessageDescriptor *descriptor = message_descriptor((uint8_t)input.text[0]);
    auto_arena struct arena arena = { 0 };
    struct error err;
    void *message = descriptor
                        ? message_unpack(descriptor, input.text + 1, input.size - 1, &arena, &err)
                        : NULL;
    if (!message)
        return;
    auto_buffer struct buffer packed = { 0 };
    message_pack(message, &packed);

    if (descriptor == &rrun__hello__descriptor)
        use_hello(message, &arena);
    else if (descriptor == &rrun__exit__descriptor)
        use_exit(message);
    else if (descriptor == &rrun__record_reply__descriptor)
        use_record(message);
}
