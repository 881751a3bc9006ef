// A library whose code runs before `dlopen` returns, and before `main` if it is linked.
static volatile long one = 1;

__attribute__((noinline)) long in_library(long x) { return x + one; }

__attribute__((constructor)) static void start(void) { one = in_library(0); }
