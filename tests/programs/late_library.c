// A library whose destructor uses the GPU and markers after main has returned.
#include "standin.h"
#include <stdio.h>

void roctxMarkA(const char *);

__attribute__((destructor)) static void after_main(void) {
  gpu_launch("too late", 1, 7, 1000);
  gpu_synchronize();
  roctxMarkA("in destructor");
  puts("destructor ran");
}
