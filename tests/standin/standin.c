// See standin.h. It is compiled against NVIDIA's headers, so the records have CUPTI's true layouts.
#define _GNU_SOURCE
#include "standin.h"
#include <cupti.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#if CUPTI_API_VERSION >= 130500
typedef CUpti_ActivityKernel13 Kernel;
typedef CUpti_ActivityMemcpy7 Memcpy;
typedef CUpti_ActivityMemcpyPtoP5 PeerMemcpy;
typedef CUpti_ActivityMemset5 Memset;
typedef CUpti_ActivityMemory4 Memory;
typedef CUpti_ActivityUnifiedMemoryCounter3 Paging;
typedef CUpti_ActivityDevice6 Device;
#else
typedef CUpti_ActivityKernel9 Kernel;
typedef CUpti_ActivityMemcpy5 Memcpy;
typedef CUpti_ActivityMemcpyPtoP4 PeerMemcpy;
typedef CUpti_ActivityMemset4 Memset;
typedef CUpti_ActivityMemory3 Memory;
typedef CUpti_ActivityUnifiedMemoryCounter2 Paging;
typedef CUpti_ActivityDevice4 Device;
#endif

enum { DRIVER = CUPTI_CB_DOMAIN_DRIVER_API, RUNTIME = CUPTI_CB_DOMAIN_RUNTIME_API, RESOURCE = CUPTI_CB_DOMAIN_RESOURCE };
enum { SLOT = 512, MAX_HELD = 4096, REGISTERS = 40 };

#define RUNTIME_ID(name) CUPTI_RUNTIME_TRACE_CBID_##name
#define DRIVER_ID(name) CUPTI_DRIVER_TRACE_CBID_##name
#define RUNTIME_NAME(name) [RUNTIME][RUNTIME_ID(name)] = #name
#define DRIVER_NAME(name) [DRIVER][DRIVER_ID(name)] = #name

static const char *names[3][1024] = {
    RUNTIME_NAME(cudaLaunchKernel_v7000),        RUNTIME_NAME(cudaGetDevice_v3020),
    RUNTIME_NAME(cudaMemcpy_v3020),              RUNTIME_NAME(cudaMemcpyPeerAsync_v4000),
    RUNTIME_NAME(cudaMemsetAsync_ptsz_v7000),    RUNTIME_NAME(cudaMalloc_v3020),
    RUNTIME_NAME(cudaFree_v3020),                RUNTIME_NAME(cudaDeviceSynchronize_v3020),
    RUNTIME_NAME(cudaStreamBeginCapture_v10000), RUNTIME_NAME(cudaStreamEndCapture_v10000),
    RUNTIME_NAME(cudaGraphLaunch_v10000),        DRIVER_NAME(cuLaunchKernel),
    DRIVER_NAME(cuCtxGetCurrent),                DRIVER_NAME(cuGraphLaunch),
    DRIVER_NAME(cuCtxSynchronize),
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic CUpti_CallbackFunc subscriber;
static _Atomic char callback_on[8][1024], kind_on[128];
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static struct Buffer { uint8_t *bytes; size_t size, used; uint64_t finished_at; } held[MAX_HELD];
static size_t held_count, dropped;
static _Atomic uint32_t last_correlation;
static _Atomic uint64_t busy_until;
static struct Node { const char *name; unsigned blocks; uint64_t duration; } graph[1024];
static int capturing, graph_size, finalized, initialized_in;
static enum { NEVER_TRACED, TRACED, STALE, BROKEN } graph_state;
static pthread_t worker;
static sem_t work_is_over;
static __thread int in_exit_callback;

static uint64_t setting(const char *name) { return getenv(name) ? atoll(getenv(name)) : 0; }

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  uint64_t ns = time.tv_sec * 1000000000ull + time.tv_nsec;
  return ns + ns / 50 + 3 * 86400 * 1000000000ull;
}

static void add_record(const void *record, size_t size, uint64_t finished_at) {
  pthread_mutex_lock(&lock);
  if (request && kind_on[*(CUpti_ActivityKind *)record]) {
    if (!held_count || held[held_count - 1].used + SLOT > held[held_count - 1].size) {
      size_t limit;
      held[held_count] = (struct Buffer){0};
      request(&held[held_count].bytes, &held[held_count].size, &limit);
      held_count++;
    }
    struct Buffer *buffer = &held[held_count - 1];
    memcpy(buffer->bytes + buffer->used, record, size);
    buffer->used += SLOT;
    if (finished_at > buffer->finished_at) buffer->finished_at = finished_at;
  }
  pthread_mutex_unlock(&lock);
}

// Gives the record its place on the GPU's one queue, and adds it.
#define RUN(record, duration)                                                 \
  do {                                                                        \
    uint64_t start = (now() > busy_until ? now() : busy_until) + 2000;        \
    busy_until = start + (duration);                                          \
    record.start = start - setting("STANDIN_SKEW_NS");                        \
    record.end = record.start + (duration);                                   \
    add_record(&record, sizeof record, start + (duration));                   \
  } while (0)

typedef struct { int domain, id, result; uint32_t correlation; uint64_t scratch; int was_seen, finalized; } Call;
static __thread const char *launched;

// Once CUPTI has missed the exit of a call, that thread's calls all have its id until CUPTI is finalised.
static __thread struct { uint32_t correlation; int finalized; } stuck;
static uint32_t next_correlation(void) {
  return stuck.correlation && stuck.finalized == finalized ? stuck.correlation : ++last_correlation;
}

static void announce(Call *call, CUpti_ApiCallbackSite site) {
  CUpti_CallbackData data = {.callbackSite = site, .functionName = names[call->domain][call->id],
                             .functionReturnValue = &call->result, .correlationData = &call->scratch,
                             .correlationId = call->correlation, .symbolName = launched, .context = STANDIN_CONTEXT};
  in_exit_callback = site == CUPTI_API_EXIT;
  CUpti_CallbackFunc callback = subscriber;
  int is_on = callback && callback_on[call->domain][call->id];
  if (site == CUPTI_API_ENTER) call->was_seen = is_on, call->finalized = finalized;
  else if (call->was_seen && !is_on) stuck.correlation = call->correlation, stuck.finalized = call->finalized;
  if (is_on && call->was_seen) callback(NULL, call->domain, call->id, &data);
  in_exit_callback = 0;
}

// Runs the statement after it as the body of an API call.
#define CALL(call, domain_, id_, correlation_)                                                    \
  for (Call call = {domain_, id_, 0, correlation_}, *once = (announce(&call, CUPTI_API_ENTER), &call); once; \
       announce(&call, CUPTI_API_EXIT), once = NULL)
#define RUNTIME_CALL(name) CALL(call, RUNTIME, RUNTIME_ID(name), next_correlation())

static void run_kernel(struct Node node, unsigned stream, uint32_t correlation, int place_in_graph) {
  Kernel kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = node.name, .streamId = stream,
                   .gridX = node.blocks, .gridY = 2, .gridZ = 3, .blockX = 32, .blockY = 4, .blockZ = 1,
                   .registersPerThread = REGISTERS, .staticSharedMemory = 100, .dynamicSharedMemory = 28,
                   .correlationId = correlation};
  if (place_in_graph >= 0) kernel.graphId = 5, kernel.graphNodeId = 5ull << 32 | place_in_graph;
  int is_concurrent = kind_on[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
  if (!is_concurrent) kernel.kind = CUPTI_ACTIVITY_KIND_KERNEL;
  // The record of a measured kernel gets no times, and never completes.
  if (inside_kernel && inside_kernel(node.name, node.blocks, is_concurrent)) add_record(&kernel, sizeof kernel, UINT64_MAX);
  else RUN(kernel, node.duration);
}

static void announce_resource(int id, void *descriptor) {
  CUpti_ResourceData data = {.resourceDescriptor = descriptor};
  if (subscriber && callback_on[RESOURCE][id]) subscriber(NULL, CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

static void add_devices(void) {
  for (int id = 0; id < 2; id++) {
    Device device = {.kind = CUPTI_ACTIVITY_KIND_DEVICE, .id = id, .name = "Stand-in GPU", .uuid = {{1, id}},
                     .isCudaVisible = 1, .numMultiprocessors = 7, .globalMemorySize = 1 << 30,
                     .computeCapabilityMajor = 9, .computeCapabilityMinor = 1};
    add_record(&device, sizeof device, 0);
  }
}

void gpu_init(void) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  if (path) ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  initialized_in = getpid();
  add_devices();
  announce_resource(CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, NULL);
}

void gpu_load_module(const char *name, unsigned stack_bytes) {
  struct Cubin { Elf64_Ehdr header; Elf64_Shdr sections[4]; Elf64_Sym symbols[2]; uint32_t info[7]; char text[128]; };
#define SECTION(type, field, ...) \
  {.sh_type = type, .sh_offset = offsetof(struct Cubin, field), .sh_size = sizeof((struct Cubin *)0)->field, __VA_ARGS__}
  struct Cubin cubin = {
      .header = {.e_ident = "\177ELF\2\1\1", .e_version = 1, .e_shoff = sizeof(Elf64_Ehdr),
                 .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = 4, .e_shstrndx = 1},
      .sections = {{0}, SECTION(SHT_STRTAB, text), SECTION(SHT_SYMTAB, symbols, .sh_link = 1),
                   SECTION(SHT_LOPROC, info, .sh_name = 1)},
      .symbols = {{0}, {.st_name = 10}},
      .info = {0x00ff1b03, 0x00082f04, 1, REGISTERS, 0x00081204, 1, stack_bytes},
      .text = "\0.nv.info"};
  strcpy(cubin.text + 10, name);
  CUpti_ModuleResourceData module = {.cubinSize = sizeof cubin, .pCubin = (char *)&cubin};
  announce_resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &module);
}

void gpu_load_file(const char *cubin) {
  static char bytes[1 << 20];
  CUpti_ModuleResourceData module = {.cubinSize = read(open(cubin, O_RDONLY), bytes, sizeof bytes), .pCubin = bytes};
  announce_resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &module);
}

void gpu_launch(const char *name, unsigned blocks, unsigned stream, uint64_t duration) {
  struct Node node = {launched = name, blocks, duration};
  RUNTIME_CALL(cudaLaunchKernel_v7000) CALL(inner, DRIVER, DRIVER_ID(cuLaunchKernel), call.correlation) {
    if (capturing) graph[graph_size++] = node;
    else run_kernel(node, stream, call.correlation, -1);
  }
}

void gpu_launch_by_driver(const char *name) {
  launched = name;
  CALL(call, DRIVER, DRIVER_ID(cuLaunchKernel), next_correlation())
  run_kernel((struct Node){name, 1, 1000}, 7, call.correlation, -1);
}

void gpu_launch_that_fails(void) { RUNTIME_CALL(cudaLaunchKernel_v7000) call.result = 1; }
void gpu_launch_that_is_dropped(void) { RUNTIME_CALL(cudaLaunchKernel_v7000) __sync_fetch_and_add(&dropped, 1); }
void gpu_get_device(void) { RUNTIME_CALL(cudaGetDevice_v3020); }
void gpu_begin_capture(void) { RUNTIME_CALL(cudaStreamBeginCapture_v10000) capturing = 1; }
void gpu_end_capture(void) { RUNTIME_CALL(cudaStreamEndCapture_v10000) capturing = 0; }
int gpu_times_finalized(void) { return finalized; }
int gpu_has_subscriber(void) { return subscriber != NULL; }

int gpu_is_traced(void) {
  return kind_on[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] || kind_on[CUPTI_ACTIVITY_KIND_MEMCPY] || kind_on[CUPTI_ACTIVITY_KIND_MEMORY2] ||
         callback_on[RUNTIME][RUNTIME_ID(cudaLaunchKernel_v7000)] || callback_on[DRIVER][DRIVER_ID(cuLaunchKernel)];
}

static void wait_for_gpu(void) {
  while (now() < busy_until + 2000)
    if (busy_until > now() + 200000) usleep(100);
}

void gpu_synchronize(void) { RUNTIME_CALL(cudaDeviceSynchronize_v3020) wait_for_gpu(); }

void gpu_launch_graph(void) {
  RUNTIME_CALL(cudaGraphLaunch_v10000) CALL(inner, DRIVER, DRIVER_ID(cuGraphLaunch), call.correlation) {
    if (graph_state == BROKEN) abort();
    graph_state = kind_on[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] ? TRACED : graph_state ? STALE : NEVER_TRACED;
    for (int place = 0; place < graph_size; place++) run_kernel(graph[place], 7, call.correlation, place);
  }
}

void gpu_copy(int kind, int source, int destination, uint64_t bytes, uint64_t duration) {
  RUNTIME_CALL(cudaMemcpy_v3020) {
    Memcpy copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = kind, .srcKind = source, .dstKind = destination,
                   .bytes = bytes, .streamId = 7, .correlationId = call.correlation};
    RUN(copy, duration);
    wait_for_gpu();
  }
}

void gpu_copy_to_peer(uint64_t bytes) {
  RUNTIME_CALL(cudaMemcpyPeerAsync_v4000) {
    PeerMemcpy copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .bytes = bytes,
                       .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                       .dstDeviceId = 1, .streamId = 7, .correlationId = call.correlation};
    RUN(copy, 1000);
  }
}

void gpu_memset(uint64_t bytes) {
  RUNTIME_CALL(cudaMemsetAsync_ptsz_v7000) {
    Memset fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = bytes, .streamId = 7, .correlationId = call.correlation};
    RUN(fill, 1000);
  }
}

void gpu_allocate(int kind, uint64_t bytes, int release) {
  CALL(call, RUNTIME, release ? RUNTIME_ID(cudaFree_v3020) : RUNTIME_ID(cudaMalloc_v3020), next_correlation()) {
    Memory memory = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2, .memoryKind = kind, .bytes = bytes, .address = 0x1000,
                     .memoryOperationType = release ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE
                                                    : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
                     .deviceId = 1, .timestamp = now(), .correlationId = call.correlation};
    add_record(&memory, sizeof memory, 0);
  }
}

void gpu_page(int kind, uint64_t value) {
  Paging paging = {.kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, .counterKind = kind, .value = value};
  if (kind == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT) paging.dstId = 99;  // It means nothing here.
  RUN(paging, 1000);
}

void gpu_exit_with_lock_held(void) {
  pthread_mutex_lock(&lock);
  exit(0);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  CALL(call, DRIVER, DRIVER_ID(cuCtxGetCurrent), next_correlation()) *context = NULL;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  int was_in_exit_callback = in_exit_callback;
  CALL(call, DRIVER, DRIVER_ID(cuCtxSynchronize), next_correlation()) wait_for_gpu();
  return in_exit_callback = was_in_exit_callback, CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = 2, initialized_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
  if (setting("STANDIN_SUBSCRIBE_ERROR")) return setting("STANDIN_SUBSCRIBE_ERROR");
  if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return subscriber = callback, CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  memset(callback_on, 0, sizeof callback_on);
  return subscriber = NULL, CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void) {
  if (!in_exit_callback || held_count || (inside_is_idle && !inside_is_idle())) abort();
  finalized++;
  if (worker) sem_post(&work_is_over), pthread_join(worker, NULL), worker = 0;
  graph_state = graph_state >= STALE ? BROKEN : NEVER_TRACED;
  return cuptiUnsubscribe(NULL);
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return callback_on[domain][id] = on, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  return id < 1024 && (*name = names[domain][id]) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

static void *work(void *unused) {
  while (sem_wait(&work_is_over));
  return NULL;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request, CUpti_BuffersCallbackCompleteFunc on_complete) {
  // CUPTI has a thread until it is finalised. That only matters after a late start.
  if (initialized_in && !worker) sem_init(&work_is_over, 0, 0), pthread_create(&worker, NULL, work, NULL);
  return request = on_request, complete = on_complete, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  for (;;) {
    pthread_mutex_lock(&lock);
    struct Buffer buffer = held[0];
    int due = held_count && (flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || buffer.finished_at <= now());
    if (due) memmove(held, held + 1, --held_count * sizeof *held);
    pthread_mutex_unlock(&lock);
    if (!due) return CUPTI_SUCCESS;
    for (size_t at = 0; at < buffer.used; at += SLOT) {
      Kernel *kernel = (Kernel *)(buffer.bytes + at);
      if (kernel->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kernel->end > now()) kernel->start = kernel->end = 0;
    }
    complete(NULL, 0, buffer.bytes, buffer.size, buffer.used);
  }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
  *record = (CUpti_Activity *)(*record ? (uint8_t *)*record + SLOT : buffer);
  return (uint8_t *)*record < buffer + used ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
  return *count = __sync_lock_test_and_set(&dropped, 0), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *config, uint32_t count) {
  int sound = config[count - 1].scope == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES;
  return sound && config[count - 1].enable == 1 ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER) abort();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
  return *text = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_OTHER", CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return kind_on[kind] = 1, CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) { return kind_on[kind] = 1, add_devices(), CUPTI_SUCCESS; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return kind_on[kind] = 0, CUPTI_SUCCESS; }
CUptiResult cuptiGetTimestamp(uint64_t *time) { return *time = now(), CUPTI_SUCCESS; }
CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device) { return *device = 0, CUPTI_SUCCESS; }
CUptiResult cuptiGetVersion(uint32_t *version) { return *version = CUPTI_API_VERSION, CUPTI_SUCCESS; }
