// Run as: cases CASE. The kernels are tiny, so that an emulator can run them.
#include <hip/hip_runtime.h>
#include <rocprofiler-sdk-roctx/roctx.h>

#include <dlfcn.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) \
  if (hipError_t status = (call)) printf("%s: %s\n", #call, hipGetErrorString(status)), exit(1)

namespace demo {
template <class T> __global__ void scale(T *data, T factor) { data[blockIdx.x * blockDim.x + threadIdx.x] *= factor; }
}

extern "C" __global__ void tick(int *count) { atomicAdd(count, 1); }

__global__ void tiled(float *data) {
  __shared__ float tile[256];
  extern __shared__ float more[];
  tile[threadIdx.x] = more[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[threadIdx.x ^ 1] / 2 + more[threadIdx.x ^ 1] / 2;
}

__global__ void spills(int *count, int index) {
  volatile int stack[64];
  for (int i = 0; i < 64; i++) stack[i] = i;
  atomicAdd(count, stack[index]);
}

struct Range {
  Range(const char *name) { roctxRangePushA(name); }
  ~Range() { roctxRangePop(); }
};

static int *count;

static void ticks(int times, hipStream_t stream = nullptr) {
  while (times--) tick<<<1, 1, 0, stream>>>(count);
}

static void every_kind() {
  std::vector<float> host(1 << 18, 1);
  size_t bytes = host.size() * sizeof(float);
  float *data;
  hipStream_t stream;
  CHECK(hipMalloc(&data, 3 << 20));
  CHECK(hipStreamCreate(&stream));
  {
    Range range("upload");
    CHECK(hipMemcpy(data, host.data(), bytes, hipMemcpyHostToDevice));
  }
  {
    Range range("compute");
    for (int i = 0; i < 3; i++) demo::scale<<<4, 64, 0, stream>>>(data, 2.0f);
    CHECK(hipStreamSynchronize(stream));
    tiled<<<dim3(1, 2, 3), dim3(32, 2), 512>>>(data + 1024);
  }
  CHECK(hipMemcpy(host.data(), data, bytes, hipMemcpyDeviceToHost));
  roctxMarkA("done");
  hipFuncAttributes attributes;
  CHECK(hipFuncGetAttributes(&attributes, (void *)tiled));
  printf("result=%g registers=%d shared=%zu\n", host[255], attributes.numRegs, attributes.sharedSizeBytes);
  CHECK(hipFree(data));
}

static void graph() {
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t runnable;
  CHECK(hipStreamCreate(&stream));
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  ticks(3, stream);
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  for (int i = 0; i < 2; i++) {
    Range range("replay");
    CHECK(hipGraphLaunch(runnable, stream));
    CHECK(hipStreamSynchronize(stream));
  }
}

static void threads() {
  std::vector<std::thread> all;
  for (const char *name : {"one", "two"})
    all.emplace_back([=] {
      hipStream_t stream;
      CHECK(hipStreamCreate(&stream));
      Range range(name);
      ticks(5, stream);
      CHECK(hipStreamSynchronize(stream));
    });
  for (auto &thread : all) thread.join();
}

static void roctx_by_dlsym() {
  void *roctx = dlopen("librocprofiler-sdk-roctx.so.1", RTLD_NOW);
  ((int (*)(const char *))dlsym(roctx, "roctxRangePushA"))("found");
  Range("linked"), ticks(1);
  ((void (*)(const char *))dlsym(roctx, "roctxMarkA"))("mark");
  ((int (*)())dlsym(roctx, "roctxRangePop"))();
}

// Works until an empty line comes. At any other it moves to a new stream, which brings a new queue.
static void serve() {
  std::vector<int> host(1 << 14);
  size_t bytes = host.size() * sizeof(int);
  int *data, steps = 0;
  hipStream_t stream = nullptr;
  CHECK(hipMalloc(&data, bytes));
  for (pollfd input{0, POLLIN};;) {
    if (char line[64]; poll(&input, 1, 1) > 0) {
      if (!fgets(line, sizeof line, stdin) || *line == '\n') break;
      CHECK(hipStreamCreate(&stream));
      puts("moved");
    }
    Range range("step");
    host[0] = steps;
    CHECK(hipMemcpy(data, host.data(), bytes, hipMemcpyHostToDevice));
    demo::scale<<<1, 1, 0, stream>>>(data, 3), ticks(2, stream);
    CHECK(hipMemcpy(host.data(), data, bytes, hipMemcpyDeviceToHost));
    if (host[0] != 3 * steps || *count != 2 * steps + 2) puts("wrong"), exit(1);
    if (!steps++) puts("ready");
  }
  puts(getenv("ROCP_TOOL_LIBRARIES") ?: getenv("ROCPROFILER_QUEUE_INTERPOSITION") ?: "sound");
}

int main(int, char **words) {
  std::string name = words[1];
  setvbuf(stdout, nullptr, _IOLBF, 0);
  if (name == "fork" && fork()) return wait(nullptr), 0;
  if (name == "serve-late") puts("waiting"), getchar();
  CHECK(hipHostMalloc(&count, sizeof *count));
  *count = 0;

  if (name == "serve" || name == "serve-late") return serve(), 0;
  if (name == "every-kind") every_kind();
  if (name == "graph") graph();
  if (name == "threads") threads();
  if (name == "roctx") roctx_by_dlsym();
  if (name == "spill") spills<<<1, 1>>>(count, 5);
  if (name == "fork" || name == "late-fork" || name == "_exit" || name == "killed") ticks(4);
  if (name == "failure") tick<<<1, 5000>>>(count), ticks(1);
  if (name == "regions") ticks(1), roctxProfilerResume(0), ticks(2), roctxProfilerPause(0), ticks(4);
  CHECK(hipDeviceSynchronize());
  printf("count=%d\n", *count);
  if (int status; name == "late-fork" && fork()) return wait(&status), status != 0;
  if (name == "_exit") _exit(0);
  if (name == "killed") sleep(1), raise(SIGKILL);
}
