// rocm_launch KIND COUNT, on the stand-in of tests/standin/rocm. Prints the wall time for each record.
#include "rocm.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int main(int count, char **words) {
  long total = atol(words[2]), launches = !strcmp(words[1], "launch");
  struct timespec start, end;
  rocm_init();
  uint64_t kernel = rocm_load("tick.kd");
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long turn = 0; turn < total; turn++) launches ? rocm_launch(kernel, 64, 1, 10) : rocm_call(HIP_RUNTIME, "hipGetDevice");
  clock_gettime(CLOCK_MONOTONIC, &end);
  // A launch gives two: its call and its dispatch.
  printf("ns=%.1f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / total / (1 + launches));
}
