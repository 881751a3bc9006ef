// Reads the clock without end, on its one thread, and calls a marker. For each line on standard input it prints the
// longest gap between two readings since the line before.
#include <poll.h>
#include <stdio.h>
#include <time.h>

void roctxMarkA(const char *);

static double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(void) {
  do {
    double last = now_ms(), longest = 0;
    while (!poll(&(struct pollfd){0, POLLIN}, 1, 0)) {
      for (volatile int turn = 0; turn < 20000; turn++) {}
      roctxMarkA("turn");
      double time = now_ms();
      if (time - last > longest) longest = time - last;
      last = time;
    }
    printf("%f\n", longest), fflush(stdout);
  } while (getchar() != EOF);
}
