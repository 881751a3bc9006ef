#include "cases.h"
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/time.h>

static void *stop_range(void *id) { return roctxRangeStop((uint64_t)id), NULL; }
static void *named_worker(void *_) { return roctxNameOsThread("loader"), ranges("on worker", 1), NULL; }
static void *start_range(void *id) { return *(uint64_t *)id = roctxRangeStartA("outlives its thread"), NULL; }

CASE(whole_api) {
  int outer = roctxRangePushA("outer"), inner = roctxRangePushA("inner");
  usleep(20000);
  int first = roctxRangePop();
  uint64_t id = roctxRangeStartA("across threads"), tid;
  roctxMarkA("instant");
  int second = roctxRangePop(), extra = roctxRangePop();
  on_thread(stop_range, (void *)id);
  on_thread(start_range, &id);
  on_thread(named_worker, NULL);
  roctxRangeStop(id);
  roctxRangeStop(12345);
  roctxMarkA(NULL);
  roctxGetThreadId(&tid);
  printf("%d %d %d %d %d %d\n", outer, inner, first, second, extra, tid == (uint64_t)gettid());
}

static void *mark_other(void *_) { return roctxMarkA("other thread"), NULL; }

CASE(pauses) {
  uint64_t tid;
  IN_RANGE("around") {
    roctxProfilerPause(0);
    ranges("hidden", 3);
    on_thread(mark_other, NULL);
    if (!fork()) roctxMarkA("hidden"), _exit(0);
    wait(NULL);
    roctxProfilerResume(0);
  }
  roctxGetThreadId(&tid);
  roctxProfilerPause(tid);
  roctxMarkA("hidden");
  on_thread(mark_other, NULL);
  roctxProfilerResume(tid);
  roctxMarkA("after");
}

CASE(reused_buffer) {
  char name[32];
  REPEAT(2 * atol(argument)) sprintf(name, "step %ld", turn % atol(argument)), ranges(name, 1);
}

CASE(hostile_names) {
  static char huge[100001];
  ranges(memset(huge, 'T', 100000), 1);
  ranges("bad \xff\xfe bytes", 1);
  ranges("'); DROP TABLE rocpd_string; -- \"\\\n\x1b[2J", 1);
  ranges("KERNEL_DISPATCH", 1);
}

CASE(flood) { ranges("work", atol(argument)); }

CASE(ticks) {
  IN_RANGE("whole run") REPEAT(atol(argument)) roctxMarkA("tick"), usleep(10000);
}

CASE(ends) {
  ranges("work", 1000);
  roctxRangePushA("last");
  if (IS("exit")) exit(3);
  if (IS("_exit")) _exit(4);
  if (IS("abort")) abort();
  if (IS("segv")) *(volatile int *)0 = 0;
  raise(SIGKILL);
}

static void mark_at_exit(void) { roctxMarkA("at exit"); }
static void *outlive_main(void *_) { return usleep(300000), ranges("after main", 5), NULL; }

CASE(main_thread_ends_first) {
  pthread_t thread;
  atexit(mark_at_exit);
  pthread_create(&thread, NULL, outlive_main, NULL);
  pthread_exit(NULL);
}

CASE(killed_workers) {
  int done[2], workers[4];
  char byte;
  if (pipe(done)) abort();
  REPEAT(4) if (!(workers[turn] = fork())) {
    ranges("work", 10000);
    if (write(done[1], "", 1)) pause();
  }
  REPEAT(4) if (!read(done[0], &byte, 1)) abort();
  REPEAT(4) kill(workers[turn], turn < 2 ? SIGTERM : SIGKILL);
  while (wait(NULL) > 0) {}
}

static _Atomic long emitted;
static _Atomic int stop;

static void *emit_until_stopped(void *_) {
  for (; !stop; emitted += 10) ranges("parent", 10), usleep(200);
  return NULL;
}

CASE(forks_among_threads) {
  pthread_t threads[8];
  REPEAT(8) pthread_create(&threads[turn], NULL, emit_until_stopped, NULL);
  IN_RANGE("around the forks") REPEAT(1000) {
    // Every other child is made without the C library's fork handlers.
    int status, child = turn % 2 ? fork() : syscall(SYS_fork);
    if (!child) ranges("child", 1), roctxRangePop(), _exit(0);
    if (waitpid(child, &status, 0) != child || status) abort();
  }
  stop = 1;
  REPEAT(8) pthread_join(threads[turn], NULL);
  printf("%ld\n", emitted);
}

static pthread_barrier_t all_started;
static void *brief(void *_) { return ranges("brief", 2), NULL; }
static void *together(void *_) { return ranges("together", 1), pthread_barrier_wait(&all_started), NULL; }

CASE(many_threads) {
  static pthread_t threads[1500];
  pthread_attr_t small;
  REPEAT(6000) on_thread(brief, NULL);
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
  pthread_barrier_init(&all_started, NULL, 1500);
  REPEAT(1500) if (pthread_create(&threads[turn], &small, together, NULL)) abort();
  REPEAT(1500) pthread_join(threads[turn], NULL);
}

static void *tick_slowly(void *_) {
  for (; !stop; emitted++) roctxMarkA("tick"), usleep(100);
  return NULL;
}

CASE(flood_beside_a_counter) {
  pthread_t counter;
  pthread_create(&counter, NULL, tick_slowly, NULL);
  REPEAT(1000000) IN_RANGE("outer") ranges("inner", 2);
  while (emitted < 3000) usleep(1000);
  stop = 1;
  pthread_join(counter, NULL);
  printf("%ld\n", emitted);
}

static void on_timer(int _) { ranges("in handler", 1), emitted++; }

CASE(markers_in_signal_handlers) {
  signal(SIGALRM, on_timer);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  ranges("work", 2000000);
  signal(SIGALRM, SIG_IGN);
  printf("%ld\n", emitted);
}

CASE(never_pops) { REPEAT(70000) roctxRangePushA("leak"); }

CASE(floods_when_told) {
  ranges("before", 1000);
  puts("ready");
  getchar();
  ranges("after", 3000000);
  puts("finished");
  exit(5);
}

CASE(resumes_with_a_full_buffer) {
  puts("ready");
  getchar();
  ranges("before", 100000);
  REPEAT(2000) roctxProfilerPause(0), roctxProfilerResume(0);
  puts("resumed");
  getchar();
  ranges("after", 100);
}

CASE(disturbs_the_agent) {
  int free_descriptor = dup(0);
  for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  clearenv();
  errno = EDOM;
  ranges("work", 100000);
  if (!fork()) ranges("child", 1), _exit(errno != EDOM);
  int status, kept = errno == EDOM;
  wait(&status);
  printf("%d %d %d\n", free_descriptor, kept, status);
}

CASE(runs_another) {
  char *self = program_invocation_name, *words[] = {self, "flood", "7", NULL}, *own[] = {"ONLY=this", NULL};
  int child;
  ranges("before", 1);
  if (IS("execl")) execl(self, self, "flood", "7", "and", "enough", "more", "to", "use", "the stack", NULL);
  if (IS("execle")) execle(self, self, "flood", "7", "and", "more", "than", "six", NULL, own);
  if (IS("execlp")) execlp("/no/such/program", "", NULL), execlp(self, self, "flood", "7", NULL);
  if (IS("execve")) execve(self, words, own);
  if (IS("execvp")) clearenv(), execvp(self, words);
  if (IS("fexecve")) fexecve(open(self, O_RDONLY), words, own);
  if (IS("posix_spawn")) posix_spawn(&child, self, NULL, NULL, words, own);
  if (IS("vfork") && !vfork()) execve(self, words, own), _exit(1);
  wait(NULL);
}

CASE(leaves_a_worker) {
  if (fork()) return;
  setsid();
  close(1), close(2);
  ranges("early", 1);
  usleep(atof(argument) * 1e6);
  ranges("late", 1);
}

static void count_signal(int _) { emitted++; }

CASE(counts_signals) {
  REPEAT(NSIG) signal(turn, count_signal);
  if (IS("own-group")) setpgid(0, 0);
  puts("ready");
  while (!emitted) usleep(1000);
  IN_RANGE("clean up") REPEAT(40) usleep(10000);
  printf("%ld\n", emitted);
}
