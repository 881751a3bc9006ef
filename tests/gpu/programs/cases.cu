// cases NAME [ARGUMENTS]: small CUDA programs whose right recordings are known.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define CHECK(call) \
  if (int status = (call)) fprintf(stderr, "%s gave %d\n", #call, status), exit(1)

__global__ void tick(int *counter) { atomicAdd(counter, 1); }

__global__ void scale(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }

__global__ void tiled(float *values, int pick) {
  __shared__ float fixed[256];
  extern __shared__ float dynamic[];
  float local[128];
  for (int i = 0; i < 128; i++) local[i] = values[i];
  local[pick] += 1;
  fixed[threadIdx.x] = dynamic[threadIdx.x] = local[pick + threadIdx.x % 2];
  __syncthreads();
  values[threadIdx.x] = fixed[pick] + dynamic[pick];
}

// Each of two such kernels ends only once the other is running.
__global__ void meet(volatile int *flags, int own) {
  flags[own] = 1;
  __threadfence();
  for (long start = clock64(); !flags[1 - own];)
    if (clock64() - start > 10'000'000'000) __trap();
}

template <class T> static T *device_array(size_t count) {
  T *array;
  CHECK(cudaMalloc(&array, count * sizeof(T)));
  return array;
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

template <class Launches> static cudaGraphExec_t capture(cudaStream_t stream, Launches launches) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launches();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph, 0));
  return runnable;
}

static void every_kind() {
  const size_t bytes = 8 << 20;
  float *device = device_array<float>(bytes / 4), *other = device_array<float>(bytes / 4), *pinned;
  std::vector<char> pageable(bytes);
  CHECK(cudaMallocHost(&pinned, bytes));
  cudaStream_t first = new_stream(), second = new_stream();

  nvtxRangePushA("upload");
  CHECK(cudaMemcpy(device, pageable.data(), bytes, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpyAsync(device, pinned, bytes / 2, cudaMemcpyHostToDevice, first));
  CHECK(cudaMemsetAsync(other, 0, 4096, first));
  nvtxRangePop();

  nvtxRangePushA("compute");
  tiled<<<dim3(2, 3, 4), dim3(32, 2, 1), 2048, first>>>(device, 3);
  nvtxRangePushA("driver");
  CUfunction function;
  void *arguments[] = {&other};
  CHECK(cudaGetFuncBySymbol(&function, (void *)scale));
  CHECK(cuLaunchKernel(function, 16, 1, 1, 128, 1, 1, 0, second, arguments, nullptr));
  nvtxRangePop();
  nvtxRangePop();
  CHECK(cudaDeviceSynchronize());

  cudaGraphExec_t graph = capture(first, [&] {
    cudaMemsetAsync(other, 0, 256, first);
    for (int blocks : {1, 64, 8192}) scale<<<blocks, 256, 0, first>>>(device);
  });
  for (int i = 0; i < 100; i++) {
    nvtxRangePushA("replay");
    CHECK(cudaGraphLaunch(graph, first));
    nvtxRangePop();
  }
  CHECK(cudaStreamSynchronize(first));

  CHECK(cudaMemcpy(other, device, bytes, cudaMemcpyDeviceToDevice));
  CHECK(cudaMemcpy(pinned, other, 1024, cudaMemcpyDeviceToHost));
  nvtxMarkA("done");
  CHECK(cudaFree(other));
  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, tiled));
  printf("%d %zu\n", attributes.numRegs, attributes.localSizeBytes);
}

static void managed() {
  float *values;
  CHECK(cudaMallocManaged(&values, 4 << 20));
  for (int i = 0; i < 1 << 20; i++) values[i] = 1;
  scale<<<4096, 256>>>(values);
  CHECK(cudaDeviceSynchronize());
  printf("%.0f\n", values[12345]);
}

// Prints resident and device MiB after a fifth of the replays and after the last.
static void replay(int nodes, int replays, int pause_seconds) {
  int *counter = device_array<int>(1);
  cudaStream_t stream = new_stream();
  cudaGraphExec_t graph = capture(stream, [&] {
    for (int i = 0; i < nodes; i++) tick<<<1, 1, 0, stream>>>(counter);
  });
  sleep(pause_seconds);
  for (int i = 1; i <= replays; i++) {
    CHECK(cudaGraphLaunch(graph, stream));
    if (i != replays / 5 && i != replays) continue;
    CHECK(cudaStreamSynchronize(stream));
    size_t free_bytes, all_bytes, pages;
    CHECK(cudaMemGetInfo(&free_bytes, &all_bytes));
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(fscanf(statm, "%*u %zu", &pages) != 1);
    fclose(statm);
    printf("%zu %zu\n", pages / 256, (all_bytes - free_bytes) >> 20);
  }
}

static void launch_and_leave(std::string how) {
  int *counter = device_array<int>(1);
  for (int i = 0; i < 1000; i++) tick<<<1, 1>>>(counter);
  if (how == "exec") execl("/bin/true", "true", nullptr);
  if (how == "reset") CHECK(cudaDeviceReset());
  if (how == "kill") {
    CHECK(cudaDeviceSynchronize());
    usleep(400'000);
    for (int i = 0; i < 50; i++) tick<<<1, 1>>>(counter);
    raise(SIGKILL);
  }
  how == "_exit" ? _exit(0) : exit(0);
}

static void streams_that_wait_for_each_other() {
  int *flags = device_array<int>(2);
  CHECK(cudaMemset(flags, 0, 8));
  CHECK(cudaDeviceSynchronize());
  cudaStream_t streams[] = {new_stream(), new_stream()};
  for (int own : {0, 1}) meet<<<1, 1, 0, streams[own]>>>(flags, own);
  CHECK(cudaDeviceSynchronize());
}

static void launch_and_wait(int count) {
  int *counter = device_array<int>(1);
  for (int i = 0; i < count; i++) {
    tick<<<1, 1>>>(counter);
    CHECK(cudaDeviceSynchronize());
    usleep(1000);
  }
}

// Ticks on two branches, as a graph or as plain launches, and checks the count.
struct Job {
  cudaStream_t stream = new_stream(), branch = new_stream();
  int *counter = device_array<int>(1), *result;
  cudaEvent_t event;
  cudaGraphExec_t graph;

  Job() {
    CHECK(cudaMallocHost(&result, sizeof *result));
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    graph = capture(stream, [&] { launch(); });
  }

  void order(cudaStream_t earlier, cudaStream_t later) {
    CHECK(cudaEventRecord(event, earlier));
    CHECK(cudaStreamWaitEvent(later, event));
  }

  void launch() {
    CHECK(cudaMemsetAsync(counter, 0, sizeof *counter, stream));
    order(stream, branch);
    for (int i = 0; i < 20; i++) tick<<<1000, 1, 0, i % 2 ? branch : stream>>>(counter);
    order(branch, stream);
    CHECK(cudaMemcpyAsync(result, counter, sizeof *result, cudaMemcpyDeviceToHost, stream));
  }

  void run(int replays) {
    *result = 0;
    if (!replays) launch();
    for (int i = 0; i < replays; i++) CHECK(cudaGraphLaunch(graph, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(*result != 20'000);
  }
};

// Until a line comes, keeps one graph in flight and launches others seldom, beside a second thread.
static void serve(bool both_use_graphs) {
  Job busy, seldom[32], other;
  std::atomic<bool> is_over{false};
  std::thread second([&] {
    while (!is_over) other.run(both_use_graphs), usleep(200);
  });
  busy.run(1);
  puts("ready"), fflush(stdout);
  pollfd input{0, POLLIN};
  for (int turn = 0; !poll(&input, 1, 0); turn++) {
    busy.run(20);
    if (turn % 16 == 0) seldom[turn / 16 % 32].run(1);
    usleep(1000);
  }
  is_over = true;
  second.join();
  for (Job &job : seldom) job.run(1);
  puts("sound");
}

// Replays a graph until its input ends. Each line is answered with the median nanoseconds of the next 201 replays.
static void timed_replays() {
  int *counter = device_array<int>(1);
  cudaStream_t stream = new_stream();
  cudaGraphExec_t graph = capture(stream, [&] {
    for (int i = 0; i < 200; i++) tick<<<1, 1, 0, stream>>>(counter);
  });
  auto replay = [&] {
    auto start = std::chrono::steady_clock::now();
    CHECK(cudaGraphLaunch(graph, stream));
    CHECK(cudaStreamSynchronize(stream));
    return long((std::chrono::steady_clock::now() - start).count());
  };
  for (int i = 0; i < 1000; i++) replay();
  puts("ready"), fflush(stdout);
  for (pollfd input{0, POLLIN};; replay()) {
    if (!poll(&input, 1, 0)) continue;
    if (getchar() == EOF) return;
    std::vector<long> times(201);
    std::generate(times.begin(), times.end(), replay);
    std::sort(times.begin(), times.end());
    printf("%ld\n", times[100]), fflush(stdout);
  }
}

__global__ void answer(long nanoseconds) {
  auto now = [] {
    long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (long start = now(); blockIdx.x == 0 && now() - start < nanoseconds;) {}
}

// Until a line comes, answers request N with 1 ms in a kernel of N blocks, and then pauses. At the end it crashes.
static void answer_requests(int pause_us) {
  nvtxRangePushA("serving");
  int number = 0;
  for (pollfd input{0, POLLIN}; !poll(&input, 1, 0); usleep(pause_us)) {
    nvtxRangePushA(("request " + std::to_string(++number)).c_str());
    answer<<<number, 1>>>(1'000'000);
    CHECK(cudaDeviceSynchronize());
    nvtxRangePop();
    if (number == 1) puts("ready"), fflush(stdout);
  }
  printf("%d\n", number), fflush(stdout);
  raise(SIGSEGV);
}

int main(int, char **argv) {
  std::string name = argv[1];
  if (name == "every-kind") every_kind();
  if (name == "managed") managed();
  if (name == "replay") replay(atoi(argv[2]), atoi(argv[3]), atoi(argv[4]));
  if (name == "leave") launch_and_leave(argv[2]);
  if (name == "meet") streams_that_wait_for_each_other();
  if (name == "serve") serve(argv[2] == std::string("graphs"));
  if (name == "requests") answer_requests(argv[2] ? atoi(argv[2]) : 3000);
  if (name == "timed") timed_replays();
  if (name == "paced") launch_and_wait(atoi(argv[2]));
}
