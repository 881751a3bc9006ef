// Prints the time at which `main` is reached.
#include <stdio.h>
#include <time.h>

__attribute__((noinline)) void announce(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  printf("main=%ld.%09ld\n", now.tv_sec, now.tv_nsec);
}

int main(void) { announce(); }
