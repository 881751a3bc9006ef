// Two functions that launch 3 and 5 kernels, ten times over.
#include <cstdio>

__global__ void add(int *total) { atomicAdd(total, 1); }

extern "C" __attribute__((noinline)) void forward(int *total) {
  for (int i = 0; i < 3; i++) add<<<1, 1>>>(total);
  cudaDeviceSynchronize();
}

extern "C" __attribute__((noinline)) void backward(int *total) {
  for (int i = 0; i < 5; i++) add<<<1, 1>>>(total);
  cudaDeviceSynchronize();
}

int main() {
  int *total, result = 0;
  cudaMalloc(&total, sizeof result), cudaMemset(total, 0, sizeof result);
  for (int i = 0; i < 10; i++) forward(total), backward(total);
  cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  printf("%d\n", result);
}
