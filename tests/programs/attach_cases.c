// Programs to attach to. Each checks itself, and prints "sound" if nothing disturbed it.
#include "cases.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#define APART __attribute__((noinline))
#define CHECK(condition) ((condition) ? 0 : (printf("%s: errno %d\n", #condition, errno), _exit(1), 0))

static _Atomic int is_over;

static void *keep(void *seen) {
  asm volatile("" ::"r"(seen) : "memory");
  return seen;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static pthread_t spawn(void *(*job)(void *)) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, job, NULL));
  return thread;
}

APART void burn(long count) { REPEAT(count) asm volatile("" ::: "memory"); }
APART void heavy(void) { burn(300000); asm volatile(""); }
APART void light(void) { burn(100000); asm volatile(""); }
APART void in_child(void) { burn(100000); asm volatile(""); }
APART void *in_thread(void *unused) { burn(100000000); return keep(unused); }

CASE(shares) {
  UNTIL_TOLD heavy(), light();
  puts("sound");
}

static void allocate_a_while(void) {
  unsigned char *blocks[64];
  REPEAT(64) memset(blocks[turn] = malloc(24 + turn * turn * 5), turn, 24);
  REPEAT(64) CHECK(blocks[turn][23] == turn), free(blocks[turn]);
}

static void *allocate(void *unused) {
  while (!is_over) allocate_a_while(), sched_yield();
  return NULL;
}

static void *brief(void *unused) { return allocate_a_while(), burn(2000000), NULL; }

static void *churn(void *unused) {
  while (!is_over) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(library && ((double (*)(double))dlsym(library, "cos"))(0) == 1 && !dlclose(library));
    pthread_join(spawn(brief), NULL), usleep(3000);
  }
  return NULL;
}

// Waits for this long in the named way. Any stop makes the first three fail.
static void block(const char *way, int milliseconds) {
  struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000}, end;
  double began = now();
  if (!strcmp(way, "epoll")) {
    int events = epoll_create1(0);
    CHECK(epoll_wait(events, &(struct epoll_event){0}, 1, milliseconds) == 0), close(events);
  } else if (!strcmp(way, "sigtimedwait")) {
    CHECK(sigtimedwait(&(sigset_t){{1 << (SIGUSR1 - 1)}}, NULL, &time) < 0 && errno == EAGAIN);
  } else if (!strcmp(way, "recv")) {
    int pair[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){time.tv_sec, time.tv_nsec / 1000}, sizeof(struct timeval));
    CHECK(recv(pair[0], &end, 1, 0) < 0 && errno == EAGAIN), close(pair[0]), close(pair[1]);
  } else if (!strcmp(way, "semaphore")) {
    sem_t never;
    sem_init(&never, 0, 0), clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += time.tv_nsec, end.tv_sec += time.tv_sec + end.tv_nsec / 1000000000, end.tv_nsec %= 1000000000;
    CHECK(sem_timedwait(&never, &end) < 0 && errno == ETIMEDOUT);
  } else if (!strcmp(way, "poll")) CHECK(poll(NULL, 0, milliseconds) == 0);
  else if (!strcmp(way, "select")) CHECK(pselect(0, NULL, NULL, NULL, &time, NULL) == 0);
  else CHECK(nanosleep(&time, NULL) == 0);
  CHECK(now() - began > milliseconds / 1000.0 - 0.011);
}

static void *block_in_turn(void *unused) {
  const char *ways[] = {"epoll", "recv", "semaphore", "poll", "select", "nanosleep"};
  for (int turn = 0; !is_over; turn++) burn(200000), block(ways[turn % 6], 4);
  return NULL;
}

CASE(busy) {
  pthread_t threads[] = {spawn(allocate), spawn(churn), spawn(block_in_turn), spawn(block_in_turn)};
  UNTIL_TOLD IN_RANGE("request") allocate_a_while(), block("epoll", 2);
  is_over = 1;
  REPEAT(4) pthread_join(threads[turn], NULL);
  puts("sound");
}

CASE(blocked) { puts("ready"), block(argument, 1500), puts("sound"); }

// One thread that is nearly always inside the C library.
CASE(in_library) {
  static char from[32 << 20], to[32 << 20];
  int null = open("/dev/null", O_WRONLY), zeroes = memfd_create("zeroes", 0);
  CHECK(!ftruncate(zeroes, 1 << 16));
  UNTIL_TOLD REPEAT(20) {
    if (IS("malloc")) allocate_a_while();
    if (IS("memcpy")) memcpy(to, from, sizeof to - turn), keep(to), keep(from);
    if (IS("read")) CHECK(pread(zeroes, to, 1 << 16, 0) == 1 << 16);
    if (IS("write")) CHECK(write(null, to, 1) == 1);
    if (IS("fork") && (fork() ?: (CHECK(dlopen("libm.so.6", RTLD_NOW)), exit(0), 0))) { int status; wait(&status), CHECK(!status); }
  }
  puts("sound");
}

// Gives zero if registers, flags and the red zone all keep their values through a long loop.
long keeps_state(void);
asm(".text\n.type keeps_state, @function\nkeeps_state: .cfi_startproc\n"
    ".irp r,rbx,rbp,r12,r13,r14,r15; push %\\r; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %\\r, 0; .endr\n"
    ".set n, 1; .irp r,rax,rbx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15; mov $n, %\\r; mov %\\r, -128+8*n(%rsp); .set n, n+1; .endr\n"
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movq %rsp, %xmm\\n; .endr\n"
    "mov %rax, -128(%rsp); mov $3000000, %ecx; stc; std\n1: dec %ecx; jnz 1b\n"
    "setnc %cl; cmp %rax, -128(%rsp); jne 2f; pushf; btl $10, (%rsp); pop %rax; jnc 2f; mov $1, %eax\n"
    ".set n, 1; .irp r,rax,rbx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15; cmp $n, %\\r; jne 2f; cmp %\\r, -128+8*n(%rsp); jne 2f; .set n, n+1; .endr\n"
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movq %xmm\\n, %rax; cmp %rax, %rsp; jne 2f; .endr\n"
    "jmp 3f\n2: inc %ecx\n3: cld; mov %ecx, %eax\n"
    ".irp r,r15,r14,r13,r12,rbp,rbx; pop %\\r; .cfi_adjust_cfa_offset -8; .endr\nret; .cfi_endproc\n.size keeps_state, .-keeps_state");

CASE(registers) {
  sigset_t mask;
  sigprocmask(SIG_SETMASK, &(sigset_t){{1 << (SIGUSR2 - 1)}}, NULL);
  UNTIL_TOLD {
    errno = 77;
    CHECK(!keeps_state() && errno == 77 && !sigprocmask(SIG_BLOCK, NULL, &mask) && mask.__val[0] == 1 << (SIGUSR2 - 1));
  }
  puts("sound");
}

static void stay_in_handler(int signal) { UNTIL_TOLD usleep(1000); }

CASE(in_handler) { signal(SIGUSR1, stay_in_handler), raise(SIGUSR1), puts("sound"); }

CASE(marked) {
  IN_RANGE("from before") UNTIL_TOLD IN_RANGE("step") roctxMarkA("tick"), roctxRangeStop(roctxRangeStartA("job")), usleep(1000);
  puts("sound");
}

static pid_t child(int runs_program) {
  pid_t pid = fork();
  if (pid) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL), prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (runs_program) execl("/proc/self/exe", "again", "endless", NULL);
  for (;;) in_child();
}

CASE(endless) { for (;;) light(); }

CASE(family) {
  child(0);
  UNTIL_TOLD usleep(1000);
  child(1), pthread_join(spawn(in_thread), NULL);
  UNTIL_TOLD usleep(1000);
  puts("sound");
}

CASE(replaces_itself) {
  UNTIL_TOLD in_child();
  execl("/proc/self/exe", "again", "shares", NULL);
}

static void *outlive(void *unused) {
  UNTIL_TOLD usleep(1000);
  return puts("sound"), NULL;
}

CASE(ends_by_threads) {
  UNTIL_TOLD usleep(1000);
  spawn(outlive), pthread_exit(NULL);
}

static void *take_all_signals(void *unused) {
  sigset_t all;
  sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
  for (;;) burn(3000000), CHECK(sigtimedwait(&all, NULL, &(struct timespec){0, 1000000}) < 0);
}

static void count(int signal) { is_over++; }

CASE(own_signals) {
  if (IS("sigwait")) spawn(take_all_signals), usleep(10000);
  if (IS("handler")) signal(SIGURG, count);
  UNTIL_TOLD light();
  CHECK(!is_over && signal(SIGURG, SIG_DFL) == (IS("handler") ? count : SIG_DFL) && !setuid(getuid()));
  puts("sound");
}

// Blocks all signals while it works, and takes them only as it waits.
CASE(masks_and_polls) {
  sigset_t all, old;
  sigfillset(&all);
  UNTIL_TOLD {
    heavy(), usleep(500), sigprocmask(SIG_BLOCK, &all, &old), heavy();
    CHECK(!ppoll(NULL, 0, &(struct timespec){0, 100000}, &old)), sigprocmask(SIG_SETMASK, &old, NULL);
  }
  puts("sound");
}

CASE(masks_late) {
  UNTIL_TOLD usleep(1000);
  take_all_signals(NULL);
}

static void *await_signal(void *unused) {
  sigset_t all;
  sigfillset(&all), syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, 8), heavy(), burn(30000000);
  CHECK(IS("sigwait") ? sigwait(&all, &(int){0}) < 0 : IS("sigwaitinfo") ? sigwaitinfo(&all, NULL) < 0 : !sigsuspend(&(sigset_t){0}));
  return NULL;
}

static void *poll_signals(void *unused) {
  sigset_t all, none = {0};
  struct timespec time = {0, 1000000};
  int events = epoll_create1(0);
  sigfillset(&all), syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, 8);
  for (;;) {
    burn(3000000);
    if (IS("sigtimedwait")) CHECK(sigtimedwait(&all, NULL, &time) < 0 && errno == EAGAIN);
    if (IS("ppoll")) CHECK(!ppoll(NULL, 0, &time, &none));
    if (IS("pselect")) CHECK(!pselect(0, NULL, NULL, NULL, &time, &none));
    if (IS("epoll_pwait")) CHECK(!epoll_pwait(events, &(struct epoll_event){0}, 1, 1, &none));
  }
}

static void *mask_unseen(void *unused) {
  while (!is_over) light();
  return IS("sigwait") || IS("sigwaitinfo") || IS("sigsuspend") ? await_signal(NULL) : poll_signals(NULL);
}

// A thread that has a clock blocks all signals by a raw call, and opens them only in the named wait.
CASE(masks_unseen) {
  pthread_t thread = spawn(mask_unseen);
  UNTIL_TOLD usleep(1000);
  is_over = 1;
  UNTIL_TOLD usleep(1000);
  CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL)), puts("sound");
}

// Waits for SIGUSR1, or reads a line in spite of it.
CASE(signalled) {
  char letter;
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count, .sa_flags = IS("read") ? 0 : SA_RESTART}, NULL), puts("ready");
  int result = IS("pause") ? pause() : read(0, &letter, 1);
  CHECK(is_over == 1 && (IS("restarts") ? result == 1 : result < 0 && errno == EINTR));
  puts("sound");
}

CASE(locked) { CHECK(!mlockall(MCL_CURRENT | MCL_FUTURE)), shares(); }

static void confine(int call, unsigned outcome) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, outcome),
                                BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
}

// A signal's handler could not return here.
static void *confine_thread(void *unused) {
  confine(SYS_rt_sigreturn, SECCOMP_RET_KILL_PROCESS);
  for (;;) light();
}

CASE(one_confined_thread) {
  spawn(confine_thread), usleep(50000);
  shares();
}

CASE(confined) {
  char letter;
  if (IS("strict")) prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), write(1, "ready\n", 6), read(0, &letter, 1), write(1, "sound\n", 6), syscall(SYS_exit, 0);
  IS("fatal") ? confine(SYS_clone3, SECCOMP_RET_KILL_PROCESS) : confine(SYS_keyctl, SECCOMP_RET_ERRNO | EPERM);
  shares();
}

// Writes noise all over the memory that it shares with wavetap.
CASE(scribbles) {
  char line[512];
  UNTIL_TOLD {
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
      if (strstr(line, "memfd:wavetap")) REPEAT(2000) {
        size_t at = random() % 3 ? 32768 + random() % 20000 : random() % 3 ? random() % 1024 : 9400 + random() % 2000;
        ((char *)strtoul(line, NULL, 16))[at] = random();
      }
    fclose(maps), heavy();
  }
  puts("sound");
}
