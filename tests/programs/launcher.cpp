// A C++ library between Python and the stand-in GPU.
extern "C" {
#include "standin.h"
}

namespace ops {
__attribute__((noinline)) void enqueue(const char* name, uint64_t duration_ns) {
    gpu_launch(name, 1, 7, duration_ns);  // enqueue
    asm volatile("");
}
}

extern "C" void launch(const char* name, uint64_t duration_ns) { ops::enqueue(name, duration_ns); }
