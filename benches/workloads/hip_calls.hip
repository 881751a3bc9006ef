// hip_calls COUNT. Prints the time of one cheap call: in the fastest batch, and over the whole run.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

int main(int, char **words) {
  const int batch = 1000;
  double fastest = 1e18, total = 0;
  int device;
  for (long turn = 0; turn < atol(words[1]) / batch; turn++) {
    auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < batch; call++) (void)hipGetDevice(&device);
    double time = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
    total += time, fastest = std::min(fastest, time);
  }
  printf("fastest=%.1f mean=%.1f\n", fastest / batch, total / atol(words[1]));
}
