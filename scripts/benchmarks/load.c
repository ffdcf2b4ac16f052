// Loads for the benchmarks.
//
//   load calibrate                             prints loop turns per microsecond
//   load spin THREADS SECONDS
//   load nap THREADS SECONDS WORK NAP_S        each thread works and sleeps in turn
//   load churn THREADS SECONDS WORK FILE       holds the inode locks of FILE and of its directory
//   load feed THREADS SECONDS COMMAND          each thread pipes text into a shell command
//   load repeat THREADS SECONDS PROGRAM...     each thread runs PROGRAM in a loop
//   load serve THREADS SECONDS SEED WORK LOW_RATE HIGH_RATE [LOW_S HIGH_S [LOG]]
//   load shard ...                             as `serve`, but each request belongs to one thread
//   load ask SOCKET SECONDS SEED REQUEST ENDING LOW_RATE HIGH_RATE LOW_S HIGH_S
//
// WORK is a number of loop turns or, with the suffix "us", microseconds of thread CPU time.
//
// If PROGRESS_FILE names a file of 8 bytes, the batch loads count their work in it: loop iterations,
// bytes for `feed`, and completed programs for `repeat`.
//
// `serve` is a service whose requests take WORK and append a line to LOG. `ask` is a client of a
// server whose replies end in ENDING. Both are open-loop: requests arrive on a Poisson schedule, at
// LOW_RATE a second for LOW_S (0.9) and then HIGH_RATE for HIGH_S (0.4). They print each request's
// latency from its scheduled arrival, as a JSON list of microseconds on one line. With the SEED "-"
// they keep their threads and connections, and do one run for each seed on standard input.

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CONNECTION_COUNT 8
#define STACK_BYTES 65536
#define START_DELAY_S 0.01
#define FEED_CHUNK_BYTES 8192

static double start_s, duration_s, nap_s, work_cpu_s;
static double low_rate, high_rate, low_s = 0.9, high_s = 0.4, *arrival_s, *latency_s;
static long work_turns, request_count, shard_count;
static atomic_long next_request, next_shard, private_progress, *progress = &private_progress;
static const char *file_path;
static char **command;
static pthread_barrier_t run_barrier;

static double read_clock_s(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double now_s(void)
{
    return read_clock_s(CLOCK_MONOTONIC);
}

static struct timespec to_timespec(double time_s)
{
    return (struct timespec){(time_t)time_s, (long)(fmod(time_s, 1) * 1e9)};
}

static void sleep_until(double due_s)
{
    struct timespec due = to_timespec(due_s);
    if (now_s() < due_s)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

static void run_turns(long count)
{
    unsigned long value = 1;
    while (count--) {
        value = value * 6364136223846793005UL + 1;
        asm volatile("" : "+r"(value));
    }
}

// Never an amount of wall time, so that losing the CPU makes a request longer.
static void do_work(void)
{
    if (!work_cpu_s) {
        run_turns(work_turns);
        return;
    }
    double end_s = read_clock_s(CLOCK_THREAD_CPUTIME_ID) + work_cpu_s;
    while (read_clock_s(CLOCK_THREAD_CPUTIME_ID) < end_s)
        run_turns(500);
}

static void parse_work(const char *text)
{
    if (strstr(text, "us"))
        work_cpu_s = atof(text) / 1e6;
    else
        work_turns = atol(text);
}

static void write_file(const char *path, int flags, const void *data, size_t bytes)
{
    int fd = open(path, O_WRONLY | O_CREAT | flags, 0600);
    if (fd < 0 || write(fd, data, bytes) < 0 || close(fd))
        err(1, "%s", path);
}

static void map_progress_file(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    progress = mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd < 0 || progress == MAP_FAILED)
        err(1, "PROGRESS_FILE %s", path);
}

static pthread_t *start_threads(int count, void *(*body)(void *))
{
    pthread_t *threads = calloc(count, sizeof(pthread_t));
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_barrier_init(&run_barrier, NULL, count + 1);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &attributes, body, NULL))
            errx(1, "cannot start thread %d", i);
    return threads;
}

// Batch loads.

static void (*batch_iteration)(void);

static void spin_once(void)
{
    run_turns(100000);
    ++*progress;
}

static void nap_once(void)
{
    do_work();
    ++*progress;
    sleep_until(now_s() + nap_s);
}

static void churn_once(void)
{
    static char block[1 << 16];
    char sibling_path[4096];
    snprintf(sibling_path, sizeof(sibling_path), "%s.%d", file_path, gettid());
    write_file(file_path, 0, block, sizeof(block));
    write_file(sibling_path, 0, block, 1);
    unlink(sibling_path);
    do_work();
    ++*progress;
}

// The text is random words from a vocabulary of 4,096, so it compresses at a constant rate.
static void feed_once(void)
{
    static __thread FILE *stream;
    static __thread unsigned long state;
    unsigned long words[FEED_CHUNK_BYTES / sizeof(long)];
    if (!stream && !(stream = popen(command[0], "we")))
        err(1, "%s", command[0]);
    for (size_t i = 0; i < sizeof(words) / sizeof(long); i++) {
        state = state * 6364136223846793005UL + 1;
        words[i] = ((state >> 52) * 0x9e3779b97f4a7c15UL & 0x0f0f0f0f0f0f0fUL) | 0x2060606060606060UL;
    }
    if (write(fileno(stream), words, sizeof(words)) < 0)
        err(1, "%s", command[0]);
    *progress += sizeof(words);
}

static void repeat_once(void)
{
    pid_t child;
    int status;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) ||
        waitpid(child, &status, 0) < 0 || status)
        errx(1, "%s failed", command[0]);
    ++*progress;
}

static void *run_batch_thread(void *unused)
{
    pthread_barrier_wait(&run_barrier); // Running threads would delay the creation of the others.
    while (now_s() < start_s + duration_s)
        batch_iteration();
    return unused;
}

static void run_batch(int thread_count, void (*iteration)(void))
{
    batch_iteration = iteration;
    pthread_t *threads = start_threads(thread_count, run_batch_thread);
    start_s = now_s();
    pthread_barrier_wait(&run_barrier);
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
}

// Open-loop loads.

static struct pollfd connections[CONNECTION_COUNT];
static const char *request_text, *reply_ending;

// Return the next request of the shared queue, or the one after `previous` that belongs to `shard`.
static long take_request(long shard, long previous)
{
    if (!shard_count)
        return next_request++;
    long request = previous + 1;
    // The nanoseconds of an arrival time are as good as a random number.
    while (request < request_count && (long)(arrival_s[request] * 1e9) % shard_count != shard)
        request++;
    return request;
}

static void *run_service_thread(void *unused)
{
    for (long shard = next_shard++;;) {
        pthread_barrier_wait(&run_barrier);
        for (long request = -1; (request = take_request(shard, request)) < request_count;) {
            double due_s = start_s + arrival_s[request];
            sleep_until(due_s);
            do_work();
            if (file_path)
                write_file(file_path, O_APPEND, "served\n", 7);
            latency_s[request] = now_s() - due_s;
        }
        pthread_barrier_wait(&run_barrier);
    }
    return unused;
}

static void serve_requests(void)
{
    next_request = 0;
    pthread_barrier_wait(&run_barrier); // The threads start,
    pthread_barrier_wait(&run_barrier); // and have finished.
}

static void open_connections(const char *path)
{
    struct sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, path, sizeof(address.sun_path) - 1);
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        connections[i] = (struct pollfd){socket(AF_UNIX, SOCK_STREAM, 0), POLLIN};
        if (connect(connections[i].fd, (void *)&address, sizeof(address)))
            err(1, "%s", path);
        sleep_until(now_s() + 0.001); // So that a server's workers take turns to accept.
    }
}

// A request that finds every connection busy waits here, and that counts as its latency.
static void send_requests(void)
{
    long pending[CONNECTION_COUNT], sent = 0, answered = 0, ending_bytes = strlen(reply_ending);
    for (int i = 0; i < CONNECTION_COUNT; i++)
        pending[i] = -1;
    while (answered < request_count) {
        for (int turn = 0, first = sent; turn < CONNECTION_COUNT && sent < request_count; turn++) {
            int i = (first + turn) % CONNECTION_COUNT;
            if (pending[i] < 0 && start_s + arrival_s[sent] <= now_s()) {
                if (write(connections[i].fd, request_text, strlen(request_text)) < 0)
                    err(1, "cannot send a request");
                pending[i] = sent++;
            }
        }
        int can_send = sent < request_count && sent - answered < CONNECTION_COUNT;
        struct timespec timeout =
            to_timespec(can_send ? fmax(start_s + arrival_s[sent] - now_s(), 0) : 9);
        ppoll(connections, CONNECTION_COUNT, &timeout, NULL);
        for (int i = 0; i < CONNECTION_COUNT; i++) {
            static char reply[1 << 18];
            if (!connections[i].revents)
                continue;
            long bytes = read(connections[i].fd, reply, sizeof(reply));
            if (bytes <= 0 || pending[i] < 0)
                errx(1, "the server closed the connection, or replied without a request");
            if (bytes >= ending_bytes &&
                !memcmp(reply + bytes - ending_bytes, reply_ending, ending_bytes)) {
                latency_s[pending[i]] = now_s() - start_s - arrival_s[pending[i]];
                pending[i] = -1;
                answered++;
            }
        }
    }
}

static void schedule_requests(long seed)
{
    long capacity = 2 * duration_s * fmax(low_rate, high_rate) + 1000;
    arrival_s = realloc(arrival_s, capacity * sizeof(double));
    latency_s = realloc(latency_s, capacity * sizeof(double));
    request_count = 0;
    srand48(seed);
    for (double at_s = 0; at_s < duration_s && request_count < capacity;) {
        latency_s[request_count] = -1; // Faults the page in before the clock starts.
        arrival_s[request_count++] = at_s;
        at_s -= log(1 - drand48()) / (fmod(at_s, low_s + high_s) < low_s ? low_rate : high_rate);
    }
}

static void run_schedule(long seed, void (*process_requests)(void))
{
    schedule_requests(seed);
    start_s = now_s() + START_DELAY_S;
    process_requests();
    for (long request = 0; request < request_count; request++)
        printf("%c%.1f", request ? ',' : '[', latency_s[request] * 1e6);
    puts("]");
    fflush(stdout);
}

static void run_schedules(const char *seed_text, void (*process_requests)(void))
{
    long seed;
    if (strcmp(seed_text, "-"))
        run_schedule(atol(seed_text), process_requests);
    else
        while (scanf("%ld", &seed) == 1)
            run_schedule(seed, process_requests);
}

static void parse_schedule(char **arguments, int count)
{
    low_rate = atof(arguments[0]);
    high_rate = atof(arguments[1]);
    if (count >= 4) {
        low_s = atof(arguments[2]);
        high_s = atof(arguments[3]);
    }
    prctl(PR_SET_TIMERSLACK, 1);
}

static double measure_turns_per_us(void)
{
    double best_s = 1;
    for (int i = 0; i < 100; i++) {
        double before_s = now_s();
        run_turns(1000000);
        best_s = fmin(best_s, now_s() - before_s);
    }
    return 1 / best_s;
}

int main(int count, char **arguments)
{
    const char *mode = count > 1 ? arguments[1] : "", *progress_path = getenv("PROGRESS_FILE");
    int thread_count = count > 2 ? atoi(arguments[2]) : 0;
    duration_s = count > 3 ? atof(arguments[3]) : 0;
    if (progress_path)
        map_progress_file(progress_path);
    if (count == 2 && !strcmp(mode, "calibrate")) {
        printf("%f\n", measure_turns_per_us());
    } else if (count == 4 && !strcmp(mode, "spin")) {
        run_batch(thread_count, spin_once);
    } else if (count == 6 && !strcmp(mode, "nap")) {
        parse_work(arguments[4]);
        nap_s = atof(arguments[5]);
        run_batch(thread_count, nap_once);
    } else if (count == 6 && !strcmp(mode, "churn")) {
        parse_work(arguments[4]);
        file_path = arguments[5];
        run_batch(thread_count, churn_once);
    } else if (count == 5 && !strcmp(mode, "feed")) {
        command = arguments + 4;
        run_batch(thread_count, feed_once);
    } else if (count >= 5 && !strcmp(mode, "repeat")) {
        command = arguments + 4;
        run_batch(thread_count, repeat_once);
    } else if (count >= 8 && count <= 11 && count != 9 &&
               (!strcmp(mode, "serve") || !strcmp(mode, "shard"))) {
        shard_count = strcmp(mode, "shard") ? 0 : thread_count;
        parse_work(arguments[5]);
        parse_schedule(arguments + 6, count - 6);
        file_path = count == 11 ? arguments[10] : NULL;
        start_threads(thread_count, run_service_thread);
        run_schedules(arguments[4], serve_requests);
    } else if (count == 11 && !strcmp(mode, "ask")) {
        request_text = arguments[5];
        reply_ending = arguments[6];
        parse_schedule(arguments + 7, count - 7);
        open_connections(arguments[2]);
        run_schedules(arguments[4], send_requests);
    } else {
        errx(2, "usage: see the top of load.c");
    }
    return 0;
}
