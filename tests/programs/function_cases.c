// Calls whose counts, nesting and least times are known.
#include "cases.h"
#include <unistd.h>

#define PROBED __attribute__((noipa))

static volatile long sum;

PROBED void nap(long microseconds) { usleep(microseconds), sum++; }
PROBED void tick(void) { sum++; }
PROBED void odd(int left);
PROBED void even(int left) { left ? odd(left - 1) : tick(), sum++; }
PROBED void odd(int left) { even(left - 1), sum++; }
PROBED void never(void) { sum = 0; }

PROBED void step(long microseconds) {
  IN_RANGE("napping") nap(microseconds);
  REPEAT(3) tick();
}

CASE(steps) {
  REPEAT(4) step(atol(argument));
  even(6);
}

CASE(deep) { even(20000); }
CASE(flood) { REPEAT(2000000) tick(); }

// The range ends after the function that began it.
PROBED void begin(void) { roctxRangePushA("across"), sum++; }
PROBED void finish(void) { roctxRangePop(), sum++; }
CASE(across) { begin(), tick(), finish(); }

PROBED void pausing(void) { roctxProfilerPause(0), tick(), nap(1), roctxProfilerResume(0), tick(), sum++; }
CASE(paused) { pausing(); }

PROBED void die(void) { raise(SIGKILL), sum++; }
CASE(killed) { tick(), die(); }
