// Preloaded, it is the least that sampling inside a process can do: a signal for each millisecond of CPU time.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void ignore(int signal) {}

__attribute__((constructor)) static void start(void) {
  struct perf_event_attr clock = {.type = PERF_TYPE_SOFTWARE, .size = sizeof clock, .config = PERF_COUNT_SW_TASK_CLOCK,
                                  .sample_period = 1000000, .exclude_kernel = 1, .exclude_hv = 1};
  int event = syscall(SYS_perf_event_open, &clock, 0, -1, -1, 0);
  signal(SIGURG, ignore);
  if (fcntl(event, F_SETSIG, SIGURG) || fcntl(event, F_SETOWN, getpid()) || fcntl(event, F_SETFL, O_ASYNC)) abort();
}
