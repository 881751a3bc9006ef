// For LLVM's libomp, which also has the entry points that GCC calls.
#include "cases.h"

CASE(regions) {
  int total = 0;
  REPEAT(3) {
#pragma omp parallel num_threads(2)
#pragma omp critical
    total++;
  }
  printf("%d\n", total);
}
