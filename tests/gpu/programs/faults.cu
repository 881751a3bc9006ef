// faults NAME planted|repaired: a small program with one fault, and its twin without it.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <nvtx3/nvToolsExt.h>
#include <string>
#include <unistd.h>
#include <utility>

#define CHECK(call) \
  if (int status = (call)) fprintf(stderr, "%s gave %d\n", #call, status), exit(1)

static bool planted;
static cudaStream_t stream, side;
static float *values;

struct Range {
  Range(const char *name) { nvtxRangePushA(name); }
  ~Range() { nvtxRangePop(); }
};

__device__ void spin(long microseconds) {
  auto now = [] {
    long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (long end = now() + 1000 * microseconds; now() < end;) {}
}

template <int Number> __global__ void layer(long microseconds) { spin(microseconds); }

// A collective in name alone, since this program has one rank.
__global__ void ncclDevKernel_AllReduce(long microseconds) { spin(microseconds); }

// With 32 registers, 64 running sums do not fit.
template <int Blocks> __global__ void __launch_bounds__(256, Blocks) accumulate(float *out, int rounds) {
  float sums[64];
#pragma unroll
  for (int i = 0; i < 64; i++) sums[i] = out[threadIdx.x + i];
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < 64; i++) sums[i] = sums[i] * sums[(i + 17) % 64] + 0.5f;
#pragma unroll
  for (int i = 0; i < 64; i++) out[threadIdx.x + i * 256] = sums[i];
}

// Ten different kernels, of which none is hot.
template <int... Numbers> static void layers(long each, std::integer_sequence<int, Numbers...>) {
  ((layer<Numbers><<<1, 32, 0, stream>>>(each)), ...);
}

static void model(long microseconds) { layers(microseconds / 10, std::make_integer_sequence<int, 10>()); }

static void hot_kernel(int) {
  model(2000);
  layer<10><<<1, 32, 0, stream>>>(planted ? 5000 : 100);
}

static void idle_gpu(int) {
  if (planted) {
    Range range("load_batch");
    usleep(6000);
  }
  model(2000);
}

static void launch_bound(int) {
  for (int turn = 0; turn < (planted ? 50 : 1); turn++) model(planted ? 0 : 500);
}

static const size_t BATCH_BYTES = 64 << 20;

static void *host_buffer(bool pinned) {
  void *buffer = malloc(BATCH_BYTES);
  if (pinned) CHECK(cudaMallocHost(&buffer, BATCH_BYTES));
  return memset(buffer, 1, BATCH_BYTES);
}

static void pageable_copies(int) {
  static void *batch = host_buffer(!planted);
  CHECK(cudaMemcpyAsync(values, batch, BATCH_BYTES, cudaMemcpyHostToDevice, stream));
  model(15000);
}

static void copy_bound(int) {
  static void *batch = host_buffer(true);
  CHECK(cudaMemcpyAsync(values, batch, BATCH_BYTES, cudaMemcpyHostToDevice, planted ? stream : side));
  model(3000);
}

static void spills(int) {
  (planted ? accumulate<8> : accumulate<1>)<<<1, 256, 0, stream>>>(values, 200);
  model(1000);
}

static void needless_sync(int) {
  for (int turn = 0; turn < 4; turn++) {
    model(1000);
    Range range("check_loss");
    if (planted) CHECK(cudaStreamSynchronize(stream));
    for (long start = clock(); clock() - start < CLOCKS_PER_SEC / 3000;) {}
  }
}

static void allocation_in_loop(int) {
  void *workspace = nullptr;
  {
    Range range("workspace");
    if (planted) CHECK(cudaMalloc(&workspace, 4 * BATCH_BYTES));
  }
  model(1000);
  Range range("workspace");
  if (planted) CHECK(cudaFree(workspace));
}

static void exposed_communication(int) {
  ncclDevKernel_AllReduce<<<1, 32, 0, planted ? stream : side>>>(1500);
  model(2000);
}

static void slow_steps(int step) {
  model(4000);
  if (planted && step % 20 == 15) {
    Range range("checkpoint");
    usleep(40000);
  }
  CHECK(cudaStreamSynchronize(stream));
}

static void graph(int step) {
  static cudaGraphExec_t runnable;
  if (step == 0) {
    cudaGraph_t captured;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    model(1000);
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiate(&runnable, captured));
  }
  CHECK(cudaGraphLaunch(runnable, stream));
}

// The step that waits for the nine before it is long, and nothing is wrong.
static void runs_ahead(int step) {
  model(4000);
  if (step % 10 == 9) CHECK(cudaStreamSynchronize(stream));
}

int main(int, char **argv) {
#define FAULT(name) {#name, name}
  const std::pair<std::string, void (*)(int)> faults[] = {
      FAULT(hot_kernel), FAULT(idle_gpu),      FAULT(launch_bound),       FAULT(pageable_copies),
      FAULT(copy_bound), FAULT(spills),        FAULT(needless_sync),      FAULT(allocation_in_loop),
      FAULT(slow_steps), FAULT(runs_ahead),    FAULT(exposed_communication), FAULT(graph)};
  planted = std::string(argv[2]) == "planted";
  CHECK(cudaMalloc(&values, BATCH_BYTES));
  for (cudaStream_t *each : {&stream, &side}) CHECK(cudaStreamCreateWithFlags(each, cudaStreamNonBlocking));
  for (auto &[name, run] : faults)
    for (int step = 0; step < 60 && name == argv[1]; step++) {
      Range range("step");
      run(step);
    }
  CHECK(cudaDeviceSynchronize());
}
