// Programs whose stacks, shares of CPU time and waits are known.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define APART extern "C" __attribute__((noinline))
#define NO_TAIL_CALL asm volatile("" ::: "memory")

static double now(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

APART void burn(double seconds) {
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int turn = 0; turn < 200000; turn++) NO_TAIL_CALL;
}

APART void half(double seconds) { burn(0.5 * seconds); NO_TAIL_CALL; }
APART void third(double seconds) { burn(0.3 * seconds); NO_TAIL_CALL; }
APART void fifth(double seconds) { burn(0.2 * seconds); NO_TAIL_CALL; }

APART void in_kernel(double seconds) {
    static char room[1 << 20];
    int zeroes = open("/dev/zero", O_RDONLY);
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;) {
        auto before = __builtin_ia32_rdtsc();
        if (read(zeroes, room, sizeof room) < 0) abort();
        // A fifth of the time is spent here, however fast the machine's kernel is.
        for (auto after = __builtin_ia32_rdtsc(); __builtin_ia32_rdtsc() < after + (after - before) / 4;) NO_TAIL_CALL;
    }
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
APART void on_lock() { pthread_mutex_lock(&lock); NO_TAIL_CALL; }
APART void on_pipe(int pipe) { char byte; if (read(pipe, &byte, 1) != 1) abort(); }
APART void on_sleep() { usleep(900000); NO_TAIL_CALL; }

static void waits() {
    int ends[2];
    if (pipe(ends)) abort();
    pthread_mutex_lock(&lock);
    std::thread waiter([&] {
        pthread_setname_np(pthread_self(), "waiter");
        double times[4] = {now(CLOCK_MONOTONIC)};
        on_lock(), times[1] = now(CLOCK_MONOTONIC);
        on_pipe(ends[0]), times[2] = now(CLOCK_MONOTONIC);
        on_sleep(), times[3] = now(CLOCK_MONOTONIC);
        printf("%f %f %f\n", times[1] - times[0], times[2] - times[1], times[3] - times[2]);
    });
    usleep(300000), pthread_mutex_unlock(&lock);
    usleep(600000);
    if (write(ends[1], "x", 1) != 1) abort();
    waiter.join();
}

APART void descend(int depth) {
    volatile char pad[96];
    pad[0] = 1;
    depth ? descend(depth - 1) : burn(0.3);
    pad[1] = pad[0];
}

namespace shapes {
template <typename T> __attribute__((always_inline)) inline void inlined(T seconds) {
    burn(seconds);  // line of inlined
}
__attribute__((noinline)) void outer(double seconds) {
    inlined(seconds);  // line of outer
    NO_TAIL_CALL;
}
}

APART void with_alloca(int bytes) { memset(alloca(bytes), 1, bytes); burn(0.1); NO_TAIL_CALL; }
APART void aligned(int bytes) {
    alignas(64) volatile char room[64];
    room[0] = *(volatile char*)alloca(bytes);
    burn(0.1);
    room[1] = room[0];
}
APART void in_handler(int) { burn(0.1); NO_TAIL_CALL; }
APART void raises() { raise(SIGUSR1); NO_TAIL_CALL; }
APART void in_coroutine() { burn(0.1); NO_TAIL_CALL; }
APART void calls_back() { burn(0.1); NO_TAIL_CALL; }

static void through(const char* path, const char* name) {
    void* library = dlopen(path, RTLD_NOW);
    ((void (*)(void (*)()))dlsym(library, name))(calls_back);
    dlclose(library);
}

static void odd_frames(char** libraries) {
    shapes::outer(0.1), with_alloca(getpid() % 64 + 64), aligned(getpid() % 64 + 64);
    static char signal_stack[1 << 16], coroutine_stack[1 << 16];
    stack_t stack = {signal_stack, 0, sizeof signal_stack};
    struct sigaction action = {};
    action.sa_handler = in_handler, action.sa_flags = SA_ONSTACK;
    sigaltstack(&stack, nullptr), sigaction(SIGUSR1, &action, nullptr), raises();
    ucontext_t back, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = {coroutine_stack, 0, sizeof coroutine_stack}, coroutine.uc_link = &back;
    makecontext(&coroutine, in_coroutine, 0), swapcontext(&back, &coroutine);
    through(libraries[0], "first_library"), through(libraries[1], "other_library");
}

asm(".text; .globl no_tables; .type no_tables, @function\n"
    "no_tables: push %rbp; mov $1, %ebp; call *%rdi; pop %rbp; ret; .size no_tables, . - no_tables");
extern "C" void no_tables(void (*)());

APART void throws(int depth) {
    std::string held(40, 'x');
    depth ? throws(depth - 1) : throw std::runtime_error(held);
}

static void* nearly_full_stack(void*) {
    pthread_attr_t attributes;
    void* bottom;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes), pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    *(volatile char*)alloca((char*)&size - (char*)bottom - 700) = 1;
    for (int turn = 0; turn < 1000000; turn++) NO_TAIL_CALL;
    return nullptr;
}

static void stress(const char* library, double seconds) {
    double end = now(CLOCK_MONOTONIC) + seconds;
    std::vector<std::thread> threads;
    auto repeat = [&](auto job) { threads.emplace_back([=] { do job(); while (now(CLOCK_MONOTONIC) < end); }); };
    repeat([] { for (int size = 1; size < 400000; size *= 3) { void* volatile block = malloc(size); free(block); } });
    repeat([] { try { throws(10); } catch (const std::exception&) {} });
    repeat([=] {
        void* loaded = dlopen(library, RTLD_NOW);
        ((void (*)(void (*)()))dlsym(loaded, "first_library"))([] { for (int turn = 0; turn < 50000; turn++) NO_TAIL_CALL; });
        dlclose(loaded);
    });
    repeat([] {
        pthread_t thread;
        pthread_attr_t small;
        pthread_attr_init(&small), pthread_attr_setstacksize(&small, 32768);
        if (pthread_create(&thread, &small, nearly_full_stack, nullptr) || pthread_join(thread, nullptr)) abort();
        if (pthread_create(&thread, &small, [](void*) -> void* { burn(0.0002); pthread_exit(nullptr); }, nullptr)) abort();
        pthread_join(thread, nullptr);
    });
    repeat([] {
        int status, child = fork();
        if (!child) burn(0.001), execl("/bin/sh", "sh", "-c", "exit 7", nullptr), _exit(1);
        if (waitpid(child, &status, 0) != child || WEXITSTATUS(status) != 7) abort();
    });
    for (auto& thread : threads) thread.join();
    puts("survived");
}

static std::atomic<int> own_signals;

static void undisturbed() {
    itimerval every = {{0, 10000}, {0, 10000}}, never = {};
    signal(SIGPROF, [](int) { own_signals++; });
    setitimer(ITIMER_PROF, &every, nullptr), burn(0.5), setitimer(ITIMER_PROF, &never, nullptr);
    int interrupted = 0;
    sigset_t all, before, during;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, &before), pthread_sigmask(SIG_BLOCK, nullptr, &during);
    for (int turn = 0; turn < 300; turn++) {
        timespec moment = {0, 100000};
        half(0.001);
        interrupted += nanosleep(&moment, nullptr) || poll(nullptr, 0, turn % 2) || sigtimedwait(&all, nullptr, &moment) > 0 || errno != EAGAIN;
    }
    struct sigaction shown;
    sigaction(SIGURG, nullptr, &shown);
    printf("%d %d %d %d\n", own_signals > 30 && own_signals < 60, interrupted, sigismember(&during, SIGURG), shown.sa_handler == SIG_DFL);
}

static void claims() {
    half(0.2);
    signal(SIGURG, [](int) { own_signals++; });
    third(0.3), raise(SIGURG);
    printf("%d\n", own_signals.load());
}

static void blocks_unseen() {
    unsigned long all = -1;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all), burn(0.7);
}

static void without_perf(unsigned outcome, char** command) {
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open, 0, 1),
                           BPF_STMT(BPF_RET, outcome), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    sock_fprog filter = {4, rules};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) execv(command[0], command);
    abort();
}

static void locks() {
    static pthread_barrier_t barrier;
    static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
    pthread_spinlock_t spin;
    pthread_barrier_init(&barrier, nullptr, 2), pthread_spin_init(&spin, 0), pthread_mutex_lock(&lock);
    std::thread other([] { pthread_barrier_wait(&barrier), on_lock(), usleep(100000); });
    pthread_barrier_wait(&barrier), usleep(200000), pthread_mutex_unlock(&lock), other.join();
    pthread_rwlock_rdlock(&shared), pthread_rwlock_unlock(&shared), pthread_rwlock_wrlock(&shared), pthread_spin_lock(&spin);
    pthread_t forever, joiner;
    pthread_create(&forever, nullptr, [](void*) -> void* { pause(); return nullptr; }, nullptr);
    pthread_create(&joiner, nullptr, [](void* thread) -> void* { pthread_join(*(pthread_t*)thread, nullptr); return nullptr; }, &forever);
    void* outcome;
    usleep(20000), pthread_cancel(joiner), pthread_join(joiner, &outcome);
    printf("%d\n", outcome == PTHREAD_CANCELED);
}

static void uses_things() {
    char* memory = (char*)malloc(200 << 20);
    memset(memory, 1, 200 << 20), burn(0.3), in_kernel(0.3);
    printf("%d\n", memory[getpid()]);
}

APART void brief(double seconds) {
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int turn = 0; turn < 50000; turn++) NO_TAIL_CALL;
}

static void ends_in_kernel() {
    char* room = (char*)malloc(256 << 20);
    half(0.6);
    if (read(open("/dev/urandom", O_RDONLY), room, 256 << 20) < 0) abort();
    printf("%f\n", now(CLOCK_PROCESS_CPUTIME_ID));
}

static void confines_itself() {
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
    for (long turn = 0; turn < 300000000; turn++) NO_TAIL_CALL;
    syscall(SYS_exit, 0);
}

static void own_signal_stack() {
    static ucontext_t outer, inner;
    static char room[16 << 10];
    stack_t none = {nullptr, SS_DISABLE, 0}, old;
    sigaltstack(&none, &old);
    printf("%d %zu\n", old.ss_flags == SS_DISABLE, old.ss_size);
    getcontext(&inner), inner.uc_link = &outer, inner.uc_stack = {room + sizeof room - 1024, 0, 1024};
    makecontext(&inner, [] { for (long turn = 0; turn < 300000000; turn++) NO_TAIL_CALL; }, 0);
    swapcontext(&outer, &inner);
    for (size_t at = 0; at < sizeof room - 1024; at++) if (room[at]) abort();
}

static void many_threads() {
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 64 << 10);
    for (pthread_t thread, count = 0; count < 500; count++)
        if (pthread_create(&thread, &small, [](void*) -> void* { pause(); return nullptr; }, nullptr)) abort();
    usleep(200000);
}

int main(int, char** words) {
    std::string name = words[1];
    if (name == "shares") for (int turn = 0; turn < 10; turn++) half(0.2), third(0.2), fifth(0.2);
    else if (name == "kernel") for (int turn = 0; turn < 2; turn++) half(1), in_kernel(0.5);
    else if (name == "forks") { if (fork()) wait(nullptr); else std::thread(half, 0.4).join(), third(0.5), _exit(0); }
    else if (name == "killed") half(0.6), raise(SIGKILL);
    else if (name == "waits") waits();
    else if (name == "deep") descend(atoi(words[2]));
    else if (name == "odd_frames") odd_frames(words + 2);
    else if (name == "no_tables") no_tables(calls_back), half(0.2);
    else if (name == "stress") stress(words[2], atof(words[3]));
    else if (name == "undisturbed") undisturbed();
    else if (name == "claims") claims();
    else if (name == "blocks_unseen") blocks_unseen();
    else if (name == "denies_perf") without_perf(SECCOMP_RET_ERRNO | EPERM, words + 2);
    else if (name == "kills_for_perf") without_perf(SECCOMP_RET_KILL_PROCESS, words + 2);
    else if (name == "locks") locks();
    else if (name == "uses_things") uses_things();
    else if (name == "brief_threads") for (int turn = 0; turn < 400; turn++) std::thread(brief, 0.003).join(), brief(0.003);
    else if (name == "ends_in_kernel") ends_in_kernel();
    else if (name == "confines_itself") confines_itself();
    else if (name == "own_signal_stack") own_signal_stack();
    else if (name == "many_threads") many_threads();
    else return 2;
    NO_TAIL_CALL;
}
